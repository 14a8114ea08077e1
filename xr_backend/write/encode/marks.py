"""The stored numbers that mark a gap, as xarray's reader understands them."""

from __future__ import annotations

import base64
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from xr_backend.codecs import dtypes
from xr_backend.errors import MetadataError

KEYS = ("_FillValue", "missing_value")


def listed(attrs: Mapping[Any, Any], keys: Iterable[str] = KEYS) -> list[Any]:
    """Every mark under these keys. There may be several `missing_value`s."""
    present = [attrs[key] for key in keys if attrs.get(key) is not None]
    return [mark for each in present for mark in np.ravel(each).tolist()]


def signed(attrs: Mapping[Any, Any], dtype: np.dtype) -> np.dtype:
    """The type with the sign that `_Unsigned` gives it. xarray knows only these spellings."""
    sign = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")))
    return np.dtype(f"{sign}{dtype.itemsize}") if sign and dtype.kind in "iu" else dtype


def held(attrs: Mapping[Any, Any], dtype: np.dtype, keys: Iterable[str] = KEYS) -> list[Any]:
    """The marks that a value of this type can equal, as such values. NaN equals none."""
    found = (_as_stored(mark, key, attrs, dtype) for key in keys for mark in listed(attrs, [key]))
    return list(dict.fromkeys(mark for mark in found if mark is not None and mark == mark))


def fill(attrs: Mapping[Any, Any], dtype: np.dtype) -> Any:
    """The mark to store for a gap, if there is one."""
    for key in KEYS:
        for mark in listed(attrs, [key]):
            stored = _as_stored(mark, key, attrs, dtype)
            if key == "_FillValue" and stored is None and mark == mark:
                raise MetadataError(f"The _FillValue {mark!r} does not fit {dtype}. Change one.")
            # Not every version of xarray rounds a missing_value to the stored type.
            if stored is not None and (key == "_FillValue" or np.asarray(stored).item() == mark):
                return stored
    return None


def fill_attribute(mark: Any, attrs: Mapping[Any, Any]) -> Any:
    """`_FillValue` as xarray spells it in Zarr v3."""

    def double(number: Any) -> str:
        return base64.b64encode(struct.pack("<d", float(number))).decode()

    mark = np.asarray(mark)
    if mark.dtype.kind == "c":
        return [double(mark.real), double(mark.imag)]
    if dtypes.kind(mark.dtype) == "f":
        return double(mark)
    if mark.dtype.kind == "u" and signed(attrs, mark.dtype) != mark.dtype:
        mark = mark.view(signed(attrs, mark.dtype))  # the only spelling that xarray can open
    return mark.item()


def _as_stored(mark: Any, key: str, attrs: Mapping[Any, Any], dtype: np.dtype) -> Any:
    """Under `_Unsigned`, a `_FillValue` may have either sign, but a `missing_value` may not."""
    if isinstance(mark, str | bytes) and key != "_FillValue":
        return None  # text equals no number
    meant = signed(attrs, dtype)
    for each in (meant, dtype) if key == "_FillValue" else (meant,):
        with suppress(ArithmeticError, TypeError, ValueError), np.errstate(over="raise"):
            stored = np.array(mark, each)
            if dtypes.kind(dtype) in "fc" or stored == mark:
                return stored.view(dtype)[()]
    return None
