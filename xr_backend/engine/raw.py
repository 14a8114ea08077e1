"""From a stored array to an xarray variable that is not decoded yet."""

from __future__ import annotations

import base64
import struct
from collections.abc import Collection
from typing import Any

import numpy as np
from xarray import Variable

from xr_backend.catalog.stored import StoredArray
from xr_backend.engine.lazy import LazyArray
from xr_backend.errors import MetadataError
from xr_backend.read.source import Kept, Source


def raw_variable(
    array: StoredArray, dims: tuple[str, ...], *, fill_is_mask: bool | None, keep: bool
) -> Variable:
    """With the attributes and encoding that `engine="zarr"` gives."""
    meta = array.meta
    attrs, encoding = dict(meta.attrs), dict(meta.encoding)
    if meta.dtype.kind == "T":
        encoding["dtype"] = meta.dtype
    if meta.fill_is_mask if fill_is_mask is None else fill_is_mask:
        if meta.fill_value is not None:
            attrs["_FillValue"] = meta.fill_value
    else:
        if meta.zarr_format == 3:
            encoding["fill_value"] = meta.fill_value
        if "_FillValue" in attrs:
            attrs["_FillValue"] = _fill_attribute(attrs["_FillValue"], meta.dtype)
    source = Source.raw(array, kept=Kept() if keep else None)
    return Variable(dims, LazyArray(source), attrs, encoding, fastpath=True)


def dimension_names(
    path: str, stored: tuple[str | None, ...] | None, ndim: int, taken: Collection[str]
) -> tuple[str, ...]:
    """The stored names. Where there is none, one that no other dimension or variable has."""
    names = []
    for axis, name in enumerate(stored or (None,) * ndim):
        if name is None:
            name = f"{path.replace('/', '.')}_dim_{axis}"
            while name in taken:
                name += "_"
        names.append(name)
    return tuple(names)


def _fill_attribute(value: Any, dtype: np.dtype) -> Any:
    try:
        return _parse_fill(value, dtype)
    except (TypeError, ValueError, OverflowError, struct.error):
        raise MetadataError(
            f"The attribute _FillValue is {value!r}, which is no {dtype}. Correct it, or open "
            "with use_zarr_fill_value_as_mask=True or drop_variables=."
        ) from None


def _parse_fill(value: Any, dtype: np.dtype) -> Any:
    """xarray's spellings, and those of writers that copy a NetCDF attribute as text or a list."""
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    if value is None:
        return None
    if dtype.kind == "c":
        return complex(*map(_parse_float, value if isinstance(value, list) else [value]))
    if dtype.kind == "f" or dtype.name.startswith(("bfloat", "float")):
        with np.errstate(over="ignore"):
            return (
                _parse_float(value)
                if isinstance(value, str)
                else np.asarray(float(value), dtype)[()]
            )
    if dtype.kind in "iu":
        if isinstance(value, str):
            value = int(value) if value.lstrip("+-").isdecimal() else float(value)
        return value if isinstance(value, float) and not np.isfinite(value) else int(value)
    if dtype.kind == "b":
        return bool(value)
    if dtype.kind == "O" and isinstance(value, str):
        return base64.b64decode(value, validate=True)
    return np.asarray(value, dtype)[()]


def _parse_float(value: Any) -> float:
    """Base64 of eight bytes ends in "=", which no number does."""
    if isinstance(value, str) and value.endswith("="):
        return struct.unpack("<d", base64.b64decode(value, validate=True))[0]
    return float(value)
