"""Strings and bytes, their gaps, and what else an array of objects may hold."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from xarray import Variable

from xr_backend.codecs import dtypes
from xr_backend.compat.xarray_engines import zarr_engine_masks_bytes
from xr_backend.errors import UnsupportedError
from xr_backend.write.encode import marks as marking
from xr_backend.write.encode.packing import Pack

KINDS = "OSUT"


def without_objects(variable: Variable, stored: np.dtype | None) -> Variable:
    """Objects that are numbers get a type of their own. Text stays objects, loaded, with its gaps.

    Where all are missing, only the `stored` type can tell which they are.
    """
    if variable.dtype.kind != "O" and not hasattr(variable.dtype, "na_object"):
        return variable
    values = variable.values.astype(object, copy=False)
    missing = np.asarray(pd.isnull(values))
    real = values[~missing].tolist()
    types = set(map(type, real))
    if not real:
        is_text = not values.size if stored is None else stored.kind in KINDS
    else:
        is_text = any(all(issubclass(each, kind) for each in types) for kind in (str, bytes))
    if is_text:
        return Variable(variable.dims, values, variable.attrs, variable.encoding, fastpath=True)
    for kind in (numbers.Number | np.bool_, np.datetime64, np.timedelta64):
        if all(issubclass(each, kind) for each in types):
            found = np.array(real)
            if missing.any() and found.dtype.kind in "biu":
                found = found.astype(np.float64)
            if found.dtype.kind in "mM" or (found.dtype.kind != "O" and found.tolist() == real):
                result = np.empty(values.shape, found.dtype)
                result[~missing] = found
                if missing.any():
                    result[missing] = "NaT" if found.dtype.kind in "mM" else np.nan
                return variable.copy(deep=False, data=result)
    raise UnsupportedError(
        f"No one type holds these objects of {sorted(each.__name__ for each in types)} as they "
        "are. Convert them with astype."
    )


def marks_of(attrs: Mapping[Any, Any]) -> list[str]:
    """The marks for gaps, bytes among them as strings of one character for each byte."""
    found = (mark for mark in marking.listed(attrs) if isinstance(mark, str | bytes))
    return list(dict.fromkeys(m.decode("latin-1") if isinstance(m, bytes) else m for m in found))


def encode_new(variable: Variable, wanted: np.dtype | None) -> tuple[Variable, Pack, Any]:
    """The variable with the attributes to store, its Pack, and what a gap is stored as."""
    attrs, encoding = variable.attrs, variable.encoding
    raw = marks_of(attrs)
    marks = list(dict.fromkeys(raw + marks_of(encoding)))
    is_bytes = _is_bytes(variable, wanted)
    typed: list[Any] = [_as_bytes(mark) for mark in marks] if is_bytes else marks
    attrs.pop("_FillValue", None)
    if marks_of({"missing_value": attrs.get("missing_value")}):
        del attrs["missing_value"]

    if is_bytes and marks:
        as_fill = len(marks) == 1 and marks[0].isascii() and zarr_engine_masks_bytes()
        # Either spelling costs something, and an empty mark is mostly Zarr v2's default.
        if not (as_fill and marks[0]) and not _has_gaps(variable, typed[: len(raw)]):
            marks = typed = []
        elif as_fill:
            attrs["_FillValue"] = marks[0]
        else:  # JSON has no bytes, so the mark matches only once they are read as strings
            attrs.setdefault("_Encoding", "latin-1")
    if marks and "_FillValue" not in attrs:  # xarray 2026.9 cannot open text with a _FillValue
        attrs["missing_value"] = marks[0] if len(marks) == 1 else marks

    # Only a character array that was never joined into strings is meant to be joined when read.
    joins = variable.dtype == "S1" == wanted and "char_dim_name" not in encoding
    guarded = tuple(typed[len(raw) :])
    if variable.dtype.kind == "O":
        variable, guarded = _filled(variable, typed, guarded, is_bytes), ()
    dtype = dtypes.native(variable.dtype)
    if dtype.kind == "U" and wanted is not None and (wanted.kind == "T" or not wanted.itemsize):
        dtype = dtypes.STRING
    elif dtype.kind in "SU":
        width = dtype.itemsize // (4 if dtype.kind == "U" else 1)
        least = 2 if dtype.kind == "S" and variable.ndim and not joins else 1
        dtype = np.dtype(f"{dtype.kind}{max(width, least, *map(len, typed))}")
    return variable, Pack(dtype, dtype, marks=guarded), typed[0] if typed else None


def encode_like(
    variable: Variable, dtype: np.dtype, attrs: Mapping[str, Any], *, raw: bool
) -> tuple[Variable, Pack]:
    marks: list[Any] = marks_of(attrs)
    is_bytes = _is_bytes(variable, dtype)
    if dtype.kind in "SO" and "_Encoding" in attrs and not is_bytes:
        variable, is_bytes = _encoded(variable, attrs["_Encoding"]), True
    elif dtype.kind in "SO" and "_Encoding" not in attrs:  # a missing_value matches no bytes
        marks = marks_of({"_FillValue": attrs.get("_FillValue")})
    as_bytes = [_as_bytes(mark) for mark in marks]
    if variable.dtype.kind == "O":
        own = as_bytes if is_bytes else marks
        return _filled(variable, own, () if raw else tuple(own), is_bytes), Pack(dtype, dtype)
    guarded = () if raw else tuple(as_bytes if dtype.kind in "SO" else marks)
    return variable, Pack(dtype, dtype, marks=guarded)


def _is_bytes(variable: Variable, stored: np.dtype | None) -> bool:
    if variable.dtype.kind != "O":
        return variable.dtype.kind == "S"
    first = next((each for each in variable.values.flat if isinstance(each, str | bytes)), None)
    return stored is not None and stored.kind == "S" if first is None else isinstance(first, bytes)


def _as_bytes(mark: str) -> bytes:
    return mark.encode("latin-1", "backslashreplace")


def _encoded(variable: Variable, codec: str) -> Variable:
    values = variable.values.astype(object)
    for index, value in np.ndenumerate(values):
        try:
            values[index] = value.encode(codec) if isinstance(value, str) else value
        except UnicodeError:
            raise UnsupportedError(
                f"The value {value!r} does not fit the stored array's _Encoding, {codec!r}. Save "
                "it as a new variable."
            ) from None
    return Variable(variable.dims, values, fastpath=True)


def _has_gaps(variable: Variable, raw: list[bytes]) -> bool:
    if variable.dtype.kind == "O" and np.any(pd.isnull(variable.values)):
        return True
    return any(bool((variable == mark).any()) for mark in raw)


def _filled(
    variable: Variable, marks: list[Any], guarded: tuple[Any, ...], is_bytes: bool
) -> Variable:
    """Objects as NumPy's text. Without a mark a gap is stored as empty text, as by xarray."""
    values = Pack(dtypes.OBJECT, dtypes.OBJECT, marks=guarded)(variable.values).copy()
    values[np.asarray(pd.isnull(values))] = marks[0] if marks else b"" if is_bytes else ""
    if not is_bytes:
        values = values.astype(dtypes.STRING)
    elif not any(value.endswith(b"\0") for value in values.flat):  # which NumPy's bytes drop
        values = values.astype(np.bytes_)
    return Variable(variable.dims, values, variable.attrs, variable.encoding, fastpath=True)
