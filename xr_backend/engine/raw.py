"""From a stored array to an xarray variable that is not decoded yet."""

from __future__ import annotations

from collections.abc import Collection

from xarray import Variable

from xr_backend.catalog.stored import StoredArray
from xr_backend.engine.attributes import respelled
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
    """With the attributes and encoding that `engine="zarr"` gives for a well-spelled store.

    If it is not `to_decode`, an attribute that makes no sense is no error, and stays as it is.
    """
    meta = array.meta
    attrs, encoding = dict(meta.attrs), dict(meta.encoding)
    if meta.dtype.kind == "T":
        encoding["dtype"] = meta.dtype
    masks = meta.fill_is_mask if fill_is_mask is None else fill_is_mask
    if masks and meta.fill_value is not None:
        attrs["_FillValue"] = meta.fill_value
    if not masks and meta.fill_is_encoding:
        encoding["fill_value"] = meta.fill_value
    with array.location():
        name = f"Variable {array.path!r} of {array.store.name!r}" if to_decode else ""
        attrs = respelled(attrs, meta.dtype, typed_fill=not masks, applied_to=name)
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
