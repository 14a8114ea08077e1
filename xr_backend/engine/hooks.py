"""What happens to our variables as xarray indexes, chunks and saves a dataset that it has opened.

An engine is not told whether it will, so these run when it does. They go by what a variable holds,
whichever engine returned it, and leave all other variables alone.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from xarray import Variable

from xr_backend.catalog.metadata import check_objects
from xr_backend.catalog.stored import StoredArray
from xr_backend.compat import xarray_opening, xarray_writing
from xr_backend.compat.xarray_indexing import innermost
from xr_backend.compat.xarray_variables import data_of, with_data
from xr_backend.engine.lazy import LazyArray, source_of
from xr_backend.engine.variable import StoredVariable
from xr_backend.errors import StoreError
from xr_backend.stores.local import LocalStore


def install() -> None:
    xarray_opening.before_indexing(_check_index)
    xarray_opening.before_chunking(_ready_to_chunk)
    xarray_opening.share_chunks(lambda data: isinstance(innermost(data), LazyArray))
    xarray_writing.before_to_netcdf(_protect_source)


def check_coordinate(array: StoredArray) -> None:
    """Refuse an array that is too large to be loaded at open."""
    meta, limits = array.meta, array.options.limits
    with array.location():
        check_objects(meta, limits)
        nbytes = math.prod(meta.shape) * meta.dtype.itemsize
        limits.check("coordinate_bytes", nbytes, "The size of the coordinate")


def _protect_source(variables: Iterable[Variable], target: Any) -> None:
    """HDF5 protects a file that another engine reads, since that holds it open. We do not."""
    if not isinstance(target, str | os.PathLike):
        return
    if not os.path.isfile(path := os.path.expanduser(target)):
        return
    from xr_backend.engine.places import places_read  # which imports Dask's arrays

    file = LocalStore(path).place("")
    if any(place.startswith(file) for each in variables for place in places_read(each)):
        raise _InUse(
            f"Cannot write to {path!r}: some of the values are still to be read from it, and "
            "would be lost. Call .load() first, or write to another file."
        )


class _InUse(StoreError, PermissionError):
    """netCDF4 raises a PermissionError."""


def _check_index(variable: Variable) -> None:
    if (source := source_of(variable)) is not None:
        check_coordinate(source.array)


def _ready_to_chunk(variable: Variable, chunks: Any) -> Variable:
    if (source := source_of(variable)) is None:
        return variable
    with source.array.location():  # xarray is about to list the blocks along each axis
        check_objects(source.array.meta, source.array.options.limits)
    if _defeats_auto(variable, chunks):
        return with_data(variable, np.asarray(data_of(variable)))
    return with_data(variable, data_of(variable), StoredVariable) if variable.ndim else variable


def _defeats_auto(variable: Variable, chunks: Any) -> bool:
    """Whether xarray would fail to chunk it: Dask cannot size strings of any length."""
    if not variable.dtype.hasobject or "units" in variable.encoding:  # xarray sizes cftime
        return False
    sizes = map(chunks.get, variable.dims) if isinstance(chunks, Mapping) else [chunks]
    return any(isinstance(size, str) for size in sizes)
