"""Arrays that are expressions, as those of the dask-array package are, beside Dask's own.

xarray chunks with them after `dask_array.xarray.register()`. The two kinds do not mix, and our
graphs are made of layers, so an array is converted on its way in and on its way out. These can go
when Dask has one kind of array. https://github.com/mrocklin/dask-array
"""

from __future__ import annotations

from typing import Any

from dask.array.core import Array
from dask.base import is_dask_collection
from xarray.namedarray.parallelcompat import guess_chunkmanager

from xr_backend.compat.dask_arrays import meta_of


def is_dask_array(data: Any) -> bool:
    """Whether it is a Dask array of either kind."""
    return hasattr(type(data), "numblocks") and is_dask_collection(data)


def as_layers(array: Any) -> Array:
    """One of Dask's own arrays, with the same blocks."""
    if isinstance(array, Array):
        return array
    return Array(dict(array.__dask_graph__()), array.name, array.chunks, meta=meta_of(array))


def as_xarrays_kind(array: Array, chunked_array_type: Any = "dask") -> Any:
    """The same blocks, in the kind of Dask array that `Variable.chunk` would make."""
    manager = guess_chunkmanager(chunked_array_type)
    if isinstance(array, manager.array_cls):
        return array
    plain = Array(array.dask, array.name, array.chunks, meta=meta_of(array))  # and no subclass
    return manager.rechunk(plain, plain.chunks)  # which converts it
