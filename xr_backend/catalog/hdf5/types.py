"""HDF5's data types, as netCDF4 presents them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from h5py import h5t

from xr_backend.catalog.netcdf.attributes import decoded
from xr_backend.codecs import dtypes


class Type(NamedTuple):
    dtype: np.dtype  # in the stored byte order; for values of any length, object
    is_plain: bool = False  # whether the stored bytes are NumPy's for that type
    item: Any = None  # of values of any length: str, or the dtype of their numbers


def type_of(stored: h5t.TypeID, *, auto_complex: bool = False) -> Type | None:
    """None for one that NetCDF has no place for, such as a reference."""
    with suppress(TypeError, ValueError):  # h5py has none either
        match stored.get_class():
            case h5t.INTEGER | h5t.FLOAT:
                dtype = np.dtype(stored.dtype.str)
                return Type(dtype, stored == h5t.py_create(dtype) or _is_a_byte(stored))
            case h5t.ENUM:
                return type_of(stored.get_super())
            case h5t.STRING if stored.get_size() == 1 and not stored.is_variable_str():
                return Type(np.dtype("S1"), is_plain=True)
            case h5t.STRING:
                return Type(dtypes.OBJECT, item=str)
            case h5t.VLEN if stored.get_super().get_class() in (h5t.INTEGER, h5t.FLOAT):
                item = stored.get_super().dtype  # whose bytes h5py would not swap
                return Type(dtypes.OBJECT, item=dtypes.native(item)) if item.isnative else None
            case _ if auto_complex and stored.dtype.kind == "c":
                return Type(stored.dtype, stored == h5t.py_create(stored.dtype))
            case h5t.COMPOUND if not stored.dtype.hasobject:
                return Type(_member(stored))
            case _ if stored.dtype.kind == "c":  # HDF5's own, since version 2
                return Type(dtypes.native(stored.dtype))
    return None


def _is_a_byte(stored: h5t.TypeID) -> bool:
    return bool(stored.get_size() == 1 and stored.get_precision() == 8)


def _member(stored: h5t.TypeID) -> np.dtype:
    """A compound type as a C compiler would lay it out, or one of its members."""
    match stored.get_class():
        case h5t.COMPOUND:
            members = [
                (decoded(stored.get_member_name(n)), _member(stored.get_member_type(n)))
                for n in range(stored.get_nmembers())
            ]
            return np.dtype(members, align=True)
        case h5t.ARRAY:
            return np.dtype((_member(stored.get_super()), stored.get_array_dims()))
        case h5t.ENUM:
            return _member(stored.get_super())
    return np.dtype(stored.dtype.str[1:])


def reported(stored: h5t.TypeID, type: Type, name: str | None) -> Any:
    """The `dtype` in xarray's `.encoding`. `name` is the type's own."""
    if stored.get_class() != h5t.ENUM:
        return type.dtype if type.item is None else type.item
    members = {
        decoded(stored.get_member_name(n)): stored.get_member_value(n)
        for n in range(stored.get_nmembers())
    }
    return np.dtype(type.dtype, metadata={"enum": members, "enum_name": name})
