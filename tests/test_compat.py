"""Only compat/ uses the private names of xarray, Dask, distributed and flox, or reads the stack."""

import ast
from pathlib import Path

import dask.array
import dask.callbacks
import dask.highlevelgraph
import distributed
import pytest
import xarray as xr

import xr_backend

PACKAGE = Path(xr_backend.__file__).parent

XARRAY = {
    f"{module.__name__}.{name}"
    for module in (xr, xr.backends, xr.coders)
    for name in module.__all__
}
CLASSES = (
    *(xr.Variable, xr.DataArray, xr.Dataset, xr.DataTree),
    *(dask.array.Array, dask.callbacks.Callback, dask.highlevelgraph.HighLevelGraph),
    distributed.Client,
)
MEMBERS = {name for kind in CLASSES for name in dir(kind) if name[0] == "_" != name[1:2]}
MEMBERS -= {"_replace"}  # which is public in a named tuple
STACK = {"_getframe", "currentframe", "walk_stack", "extract_stack", "f_back", "f_locals"}


def is_private(path):
    package, *parts = path.split(".")
    if package == "xarray":  # which exports what is public
        return not any(f"{name}.".startswith(f"{path}.") for name in XARRAY)
    if package == "distributed":
        return any(part[0] == "_" for part in parts) or parts[:-1] not in ([], ["protocol"])
    is_hidden = any(part[0] == "_" for part in parts)
    return package == "flox" or (package == "dask" and is_hidden) or path == "inspect.stack"


def private_names(source):
    """A member that the module itself defines is taken to be its own."""
    paths, used, own = set(), set(), set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                paths |= {each.name for each in names}
            case ast.ImportFrom(module, names):
                paths |= {f"{module}.{each.name}" for each in names}
                used |= {each.name for each in names} & STACK
            case ast.Attribute(ast.Name("self"), name, ast.Store()) | ast.FunctionDef(name):
                own.add(name)
            case ast.Attribute(ast.Name("xr" | "xarray"), name):
                paths.add(f"xarray.{name}")
            case ast.Attribute(ast.Name("dask" | "distributed" | "inspect" as package), name):
                paths.add(f"{package}.{name}")
                used.add(name)
            case ast.Attribute(_, name):
                used.add(name)
            case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(name), *_]):
                used.add(name)
    return {*filter(is_private, paths), *(used - own) & (MEMBERS | STACK)}


def test_private_names_are_only_in_compat():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    found = {
        name: names
        for name, path in files.items()
        if not name.startswith("compat/")
        if (names := private_names(path.read_text("utf-8")))
    }
    assert not found, f"Move these uses to compat/: {found}"


@pytest.mark.parametrize(
    "source",
    [
        "from xarray import conventions",
        "from xarray.core import indexing",
        "import xarray.coding.times",
        "xr.core.indexing",
        "from dask._task_spec import Task",
        "from distributed.utils import thread_state",
        "import flox",
        "variable._data",
        "self._in_memory",
        "getattr(array, '_meta', None)",
        "Callback()._callback",
        "sys._getframe(1)",
        "inspect.stack()",
    ],
)
def test_the_check_finds(source):
    assert private_names(source)
