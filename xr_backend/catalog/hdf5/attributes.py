"""The attributes of a group or dataset. h5py's own reading of text is not netCDF's."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5t

from xr_backend.catalog.hdf5.types import type_of
from xr_backend.catalog.netcdf import attributes

# netCDF-C's `NC_reserved`, in libsrc4/nc4internal.c
_HIDDEN = frozenset(
    {
        *("CLASS", "DIMENSION_LIST", "NAME", "REFERENCE_LIST", "_ARRAY_DIMENSIONS", "_Codecs"),
        *("_Format", "_IsNetcdf4", "_NCProperties", "_Netcdf4Coordinates", "_Netcdf4Dimid"),
        *("_SuperblockVersion", "_nc3_strict", "_nczarr_attr", "_nczarr_group", "_nczarr_array"),
        "_nczarr_superblock",
    }
)


def visible(owner: h5py.HLObject, user_types: Collection[h5t.TypeID]) -> dict[str, Any]:
    """Those that NetCDF shows. It has no booleans or references, and no type that is not among
    those of the file's variables and definitions."""
    found, names = {}, list[bytes]()
    h5a.iterate(owner.id, names.append, index_type=h5.INDEX_CRT_ORDER)
    for stored in names:
        name = attributes.decoded(stored)
        if name not in _HIDDEN and (value := read(owner, stored, user_types)) is not None:
            found[name] = value
    return found


def read(owner: h5py.HLObject, name: str | bytes, user_types: Collection[h5t.TypeID] = ()) -> Any:
    """None if there is no such attribute, or NetCDF cannot hold it."""
    key = name.encode() if isinstance(name, str) else name
    if not h5a.exists(owner.id, key):
        return None
    attribute = h5a.open(owner.id, key)
    stored, shape = attribute.get_type(), attribute.shape
    kind = stored.get_class()
    if kind == h5t.STRING:
        return _text(attribute, stored, shape, attributes.decoded(key))
    if kind not in (h5t.INTEGER, h5t.FLOAT) and stored not in user_types:
        return None
    if (type := type_of(stored)) is None or type.item is not None:
        return None
    return attributes.numbers(_values(attribute, shape, type.dtype))


def _text(attribute: h5a.AttrID, stored: h5t.TypeID, shape: Any, name: str) -> Any:
    if stored.is_variable_str():
        items = _values(attribute, shape, stored.dtype).ravel().tolist()
    else:  # as they are stored, since converting them would stop at a null byte
        raw = _values(attribute, shape, np.dtype(f"V{stored.get_size()}"), stored)
        if not shape:
            return attributes.text(name, raw.tobytes())
        items = [item.partition(b"\0")[0] for item in raw.ravel().tolist()]
    texts = [attributes.decoded(item or b"") for item in items]
    return texts[0] if len(texts) == 1 else texts


def _values(attribute: h5a.AttrID, shape: Any, dtype: np.dtype, mtype: Any = None) -> np.ndarray:
    values = np.zeros((0,) if shape is None else shape, dtype)
    if values.size:
        attribute.read(values, mtype)
    return values
