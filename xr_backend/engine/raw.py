"""From a stored array to an xarray variable that is not decoded yet."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from xarray import Variable

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.catalog.netcdf.metadata import FileMeta
from xr_backend.catalog.stored import StoredArray
from xr_backend.engine.attributes import respelled, texts_respelled
from xr_backend.engine.lazy import LazyArray
from xr_backend.read.source import Kept, Source


def raw_variable(
    array: StoredArray,
    dims: tuple[str, ...],
    *,
    fill_is_mask: bool | None,
    keep: bool,
    to_decode: bool = True,
) -> Variable:
    """With the attributes and encoding that xarray's own engine gives, if they are well spelled.

    If it is not `to_decode`, an attribute that makes no sense is no error, and stays as it is.
    """
    meta = array.meta
    name = f"Variable {array.path!r} of {array.store.name!r}" if to_decode else ""
    with array.location():
        if isinstance(meta, FileMeta):
            attrs, encoding = _as_netcdf4(meta, name)
        else:
            attrs, encoding = _as_zarr(meta, name, fill_is_mask)
    source = Source.raw(array, kept=Kept() if keep else None)
    return Variable(dims, LazyArray(source), attrs, encoding, fastpath=True)


def _as_netcdf4(meta: FileMeta, applied_to: str) -> tuple[dict[str, Any], dict[str, Any]]:
    attrs, encoding = dict(meta.attrs), dict(meta.storage)
    if meta.is_chunked:
        sizes = zip(meta.dims or (), meta.storage["chunksizes"], strict=True)
        encoding["preferred_chunks"] = dict(sizes)
    if (digits := "least_significant_digit") in attrs:
        encoding[digits] = attrs.pop(digits)
    if meta.dtype.kind == "S" and "_FillValue" in attrs:
        attrs["_FillValue"] = np.bytes_(attrs["_FillValue"])
    encoding |= {"source": meta.file.store.name, "original_shape": meta.shape}
    return texts_respelled(attrs, meta.dtype, applied_to) if applied_to else attrs, encoding


def _as_zarr(
    meta: ArrayMeta, applied_to: str, fill_is_mask: bool | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    attrs, encoding = dict(meta.attrs), dict(meta.encoding)
    if meta.dtype.kind == "T":
        encoding["dtype"] = meta.dtype
    masks = meta.fill_is_mask if fill_is_mask is None else fill_is_mask
    if masks and meta.fill_value is not None:
        attrs["_FillValue"] = meta.fill_value
    if not masks and meta.fill_is_encoding:
        encoding["fill_value"] = meta.fill_value
    return respelled(attrs, meta.dtype, typed_fill=not masks, applied_to=applied_to), encoding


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
