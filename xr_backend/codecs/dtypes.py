"""The data types that codecs work on, and their byte orders."""

from __future__ import annotations

from typing import Any

import numpy as np

STRING = np.dtypes.StringDType()
OBJECT = np.dtype(object)

CORE = {
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
}
NARROW_INTEGERS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4}
NARROW_FLOATS = {"float4_e2m1fn": 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6}
EXTENDED = {
    *("bfloat16", "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float8_e4m3fn"),
    *("float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *NARROW_INTEGERS,
    *NARROW_FLOATS,
}


def kind(dtype: np.dtype) -> str:
    """As `dtype.kind`, but "i" or "f" for the types of ml_dtypes, whose own kinds say nothing."""
    if dtype.name in EXTENDED:
        return "i" if dtype.name in NARROW_INTEGERS else "f"
    return dtype.kind


def in_order(dtype: np.dtype, order: Any) -> np.dtype:
    """The type in byte order "<", ">" or "=", if it has one."""
    if dtype.hasobject or dtype.itemsize == 1 or dtype.newbyteorder(order) == dtype:
        return dtype
    return np.dtype(dtype.newbyteorder(order))


def native(dtype: np.dtype) -> np.dtype:
    dtype = in_order(dtype, "=")
    return np.dtype(dtype.name) if dtype.name in CORE else dtype


def has_byte_order(dtype: np.dtype) -> bool:
    return in_order(dtype, "<") != in_order(dtype, ">")
