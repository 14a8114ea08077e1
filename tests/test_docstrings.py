"""Every name in public_surface.txt has a docstring, with its arguments and an example that runs."""

import doctest
import inspect
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import dask
import pytest

import xr_backend as xb
from tests import cases
from tests.test_public_surface import RESULTS
from xr_backend.engine.entrypoint import Entrypoint

SURFACE = Path(__file__).with_name("public_surface.txt").read_text()
ROOT = SimpleNamespace(
    **{name: getattr(xb, name) for name in xb.__all__},
    **{kind.__name__: kind for kind in [*RESULTS, Entrypoint]},
)


def public():
    """Each object by its name, and each field of a dataclass with its class."""
    objects, fields = {"Entrypoint": Entrypoint}, {}
    for name in re.findall(r"^([\w.]+)(?:\(|$)", SURFACE, re.MULTILINE):
        prefix, _, member = name.rpartition(".")
        owner = objects[prefix] = getattr(ROOT, prefix) if prefix else ROOT
        if member in getattr(owner, "__dataclass_fields__", ()):
            fields[name] = owner
        else:
            objects[name] = getattr(owner, member)
    del objects[""], objects["errors"]
    return objects, fields


OBJECTS, FIELDS = public()


def docstring(name):
    return inspect.cleandoc(OBJECTS[name].__doc__ or "")  # inspect.getdoc would inherit one


def entries(text, *headings):
    """The names that these numpydoc sections list with a description."""
    _, *parts = re.split(r"^(.+)\n-+\n", text + "\n", flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    listed = "".join(sections.get(heading, "") for heading in headings)
    lines = re.findall(r"^([\w*, ]+?)(?: : .*)?\n    \S", listed, re.MULTILINE)
    return [name.lstrip("*") for line in lines for name in line.split(", ")]


def arguments(name):
    value = OBJECTS[name]
    is_made_by_users = f"\n{name}(" in SURFACE and not name.startswith("errors.")
    if isinstance(value, property) or (inspect.isclass(value) and not is_made_by_users):
        return []
    return [each for each in inspect.signature(value).parameters if each != "self"]


def with_marks(name):
    text = docstring(name)
    code = "".join(example.source for example in doctest.DocTestParser().get_examples(text))
    if "MultiArray" in code:
        return pytest.param(name, marks=pytest.mark.gpu(devices=2))
    return pytest.param(name, marks=pytest.mark.gpu if re.search('cupy|"device"', code) else ())


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    store = tmp_path_factory.mktemp("sample") / "era.zarr"
    cases.write_climate(store)
    return store


@pytest.mark.parametrize("name", OBJECTS)
def test_a_docstring_has_the_arguments_and_an_example(name):
    text = docstring(name)
    assert text
    assert entries(text, "Parameters") == arguments(name)
    if arguments(name) or inspect.isclass(OBJECTS[name]) or "." not in name:
        assert "Examples\n--------\n>>> " in text


def test_a_result_describes_its_fields():
    for name, kind in FIELDS.items():
        assert name.partition(".")[2] in entries(docstring(kind.__name__), "Attributes")


def test_open_zarr_describes_the_keywords_of_the_engine():
    described = entries(docstring("open_zarr"), "Parameters", "Other Parameters")
    keywords = re.findall(r"^engine keyword (\w+)", SURFACE, re.MULTILINE)
    assert set(described) == {*keywords, *arguments("open_zarr")}


@pytest.mark.parametrize("name", [with_marks(name) for name in OBJECTS if ">>>" in docstring(name)])
def test_examples_run(name, sample, tmp_path, monkeypatch):
    shutil.copytree(sample, tmp_path / "era.zarr")
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(docstring(name), {"__name__": name}, name, None, 0)
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    with dask.config.set(xr_backend={}):
        runner.run(test, out=report.append)
    assert not runner.failures, "".join(report)
