"""The docs' code runs, their commands parse, and their links lead somewhere."""

import re
import shlex
import tomllib
from pathlib import Path

import dask
import pytest

from tests import cases
from xr_backend.cli import main

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MARKS = {"gpu.md": pytest.mark.gpu(devices=2), "gpu-decompression.md": pytest.mark.gpu}


def blocks(name, languages):
    return re.findall(rf"```(?:{languages})\n(.*?)```", PAGES[name].read_text("utf-8"), re.DOTALL)


# test_recipes.py runs each recipe on its own.
WITH_CODE = [name for name in PAGES if blocks(name, "python") and name != "recipes.md"]


@pytest.mark.parametrize("name", [pytest.param(n, marks=MARKS.get(n, ())) for n in WITH_CODE])
def test_code_blocks_run(name, tmp_path, monkeypatch, request):
    if name == "gpu.md":  # the GPU bundle runs this page, and carries neither
        pytest.importorskip("jax")
        pytest.importorskip("matplotlib")
    store = tmp_path / "era.zarr"
    climate = cases.write_climate(store)
    if '"era.nc"' in PAGES[name].read_text("utf-8"):
        climate.to_netcdf(tmp_path / "era.nc")
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(name, "python")).replace('"era.zarr"', repr(str(store)))
    given = {"client": request.getfixturevalue("client")} if "client." in code else {}
    with dask.config.set(xr_backend={}):
        exec(compile(code, name, "exec"), given)


def test_commands_parse():
    text = "\n".join(block for name in PAGES for block in blocks(name, "sh|console"))
    commands = re.findall(r"^(?:\$ )?xr-backend (.*)", text, re.MULTILINE)
    assert {command.split()[0] for command in commands} == set(main.COMMANDS)
    for words in map(shlex.split, commands):
        main._parser(words).parse_args(words)


def test_install_hints_work_in_a_clone():
    """The package is on no index, so a hint must name its extras as ".[extra]"."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    named = set()
    for path in [*PAGES.values(), *ROOT.glob("examples/*.py"), *ROOT.glob("xr_backend/**/*.py")]:
        text = path.read_text("utf-8")
        assert not re.findall(r"xr[_-]backend\[.*|pip install\W+xr[_-]backend.*", text), path
        for extras in re.findall(r"""["' ]\.\[([\w, -]+)\]""", text):
            named.update(extra.strip() for extra in extras.split(","))
    assert named == set(project["optional-dependencies"])


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_architecture_names_files_that_exist():
    paths = set(
        re.findall(r"`([\w/]+(?:\.py|\.cu?|/))`", PAGES["architecture.md"].read_text("utf-8"))
    )
    packages = "", "catalog", "write", "kernels", "graph/recipes"
    folders = [ROOT, *(ROOT / "xr_backend" / package for package in packages)]
    assert len(paths) > 50
    assert [p for p in paths if not any((folder / p).exists() for folder in folders)] == []
