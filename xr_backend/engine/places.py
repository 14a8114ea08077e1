"""Which stored arrays a lazy variable reads, so that a write does not destroy them first."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dask.task_spec import DataNode
from xarray import Variable

from xr_backend.catalog.stored import StoredArray
from xr_backend.compat import dask_graphs
from xr_backend.compat.xarray_engines import wrapped_array
from xr_backend.compat.xarray_variables import data_of
from xr_backend.read.source import Source
from xr_backend.runtime.options import Options
from xr_backend.stores.resolve import open_store


def places_read(variable: Variable) -> set[str]:
    """Those that it reads through xr_backend or zarr-python, unless a function hides them."""
    data = data_of(variable)
    held = [data]
    if variable.chunks is not None:
        held = list(dask_graphs.constants(data))
    return {where for each in held for where in _places(each)}


def _places(held: Any) -> Iterator[str]:
    if isinstance(held, StoredArray):
        yield held.store.place(held.path)
    elif isinstance(held, DataNode):
        yield from _places(held.value)
    elif isinstance(held, Source):
        yield from _places(held.array)
    elif (package := type(held).__module__.partition(".")[0]) == "zarr":
        if hasattr(held, "store_path"):
            yield open_store(held, Options()).place("")
    elif package == "xarray":
        yield from _places(wrapped_array(held))
    elif package == "xr_backend":  # a lazy array, or a wrapper around one
        for name in ("source", "_stored", "array"):
            if (inner := getattr(held, name, None)) is not None:
                yield from _places(inner)
                return
