"""What xarray's own engines can read, and what they have opened."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from xarray import Variable
from xarray.backends.zarr import FillValueCoder

from xr_backend.compat.xarray_indexing import innermost
from xr_backend.compat.xarray_variables import data_of


@cache
def zarr_engine_masks_bytes() -> bool:
    """Whether `engine="zarr"` opens an array of bytes that has a `_FillValue` attribute.

    This can go when the oldest xarray that we support is newer than 2026.9.
    https://github.com/pydata/xarray/blob/main/xarray/backends/zarr.py
    """
    try:
        return bool(FillValueCoder.decode(" ", np.dtype("S1")) == b" ")
    except (TypeError, ValueError):
        return False


def wrapped_array(wrapper: Any) -> Any:
    """What one of xarray's objects wraps, down to zarr-python's array, or None.

    This can go when a variable's encoding says which stored array it reads.
    https://github.com/pydata/xarray/blob/main/xarray/backends/zarr.py
    """
    inner = getattr(wrapper, "array", None)
    return getattr(wrapper, "_array", None) if inner is None else inner


def netcdf4_datatype(variable: Variable) -> Any:
    """The type that netCDF4 gives an unread variable, or None if another library opened it.

    This can go when xarray's dtype tells a list of numbers from a number.
    https://github.com/pydata/xarray/blob/main/xarray/backends/netCDF4_.py
    """
    stored = innermost(data_of(variable))
    return stored.get_array().datatype if type(stored).__name__ == "NetCDF4ArrayWrapper" else None


def was_just_opened(array: Any) -> bool:
    """Whether this Dask array is one that xarray made of a whole variable, as it opened it.

    This can go when Dask's arrays are expressions, as those of dask-array are.
    https://github.com/pydata/xarray/blob/main/xarray/backends/api.py
    """
    return bool(array.name.startswith("open_dataset-"))
