"""Fill values, between their spellings in metadata and 0-d arrays."""

from __future__ import annotations

import base64
import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.zarr import documents as d
from xr_backend.codecs import dtypes


def from_json(value: Any, stored: np.dtype, what: str = "fill_value") -> NDArray[Any]:
    """The value in native byte order. Raw bytes are read in the order of `stored`. Null is zero."""
    fill = np.zeros((), dtypes.native(stored))
    try:
        if value is not None:
            with np.errstate(over="ignore"):
                fill[()] = _scalar(value, stored)
    except (TypeError, ValueError, OverflowError, KeyError):
        raise d.malformed(what, f"a value of type {d.brief(str(fill.dtype))}", value) from None
    return fill


def _scalar(value: Any, stored: np.dtype) -> Any:
    dtype = dtypes.native(stored)
    kind = dtypes.kind(dtype)
    if kind in "SUV" and value == 0:  # zarr-python 2 wrote this for every type
        return np.zeros((), dtype)
    if kind in "biuf" and isinstance(value, list) and len(value) == 1:  # R has no scalars
        value = value[0]
    if kind == "b":
        return {0: False, 1: True, "false": False, "true": True}[value]
    if kind in "iu":
        number = _whole(value)
        if int(dtype.type(number)) != number:
            raise OverflowError
        return number
    if kind == "f":
        return _float(value, dtype)
    if kind == "c":
        real, imaginary = value if isinstance(value, list) else (value, 0)
        part = np.dtype(f"f{dtype.itemsize // 2}")
        return np.array([_float(real, part), _float(imaginary, part)], part).view(dtype)[0]
    if kind in "mM":
        return np.array(-(2**63) if value == "NaT" else _whole(value), np.int64).view(dtype)
    if kind in "UT":
        if not isinstance(value, str | int | float):
            raise TypeError
        return str(value)
    if dtype.names and isinstance(value, dict):
        return tuple(_scalar(value[name], stored[name]) for name in dtype.names)
    data = _bytes(value)
    if kind == "O":
        return data
    if len(data) > dtype.itemsize or (dtype.names and len(data) < dtype.itemsize):
        raise ValueError
    return np.frombuffer(data.ljust(dtype.itemsize, b"\0"), stored)[0]


def _whole(value: Any) -> int:
    if isinstance(value, str):
        value = int(value) if re.fullmatch(r"[-+]?\d+", value) else float(value)
    if int(value) != value:
        raise ValueError
    return int(value)


def _float(value: Any, dtype: np.dtype) -> Any:
    if isinstance(value, str) and value.startswith("0x"):
        if len(value) != 2 + 2 * dtype.itemsize:
            raise ValueError
        return np.array(int(value, 16), f"u{dtype.itemsize}").view(dtype)
    number = float(value)
    rounded = np.array(number).astype(dtype)
    if not math.isfinite(number) and str(float(rounded)) != str(number):
        raise ValueError  # some narrow types have no NaN or no infinity
    return rounded


def _bytes(value: Any) -> bytes:
    return bytes(value) if isinstance(value, list) else base64.b64decode(value, validate=True)


def to_json(fill: NDArray[Any]) -> Any:
    """The `fill_value` of a v3 array, which `from_json` reads back bit for bit."""
    kind = dtypes.kind(fill.dtype)
    if fill.dtype.names:
        return {name: to_json(fill[name]) for name in fill.dtype.names}
    if kind == "c":
        return [to_json(fill.real), to_json(fill.imag)]
    if kind == "f":
        number = float(fill)
        plain = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(str(number), number)
        if _float(plain, fill.dtype).tobytes() == fill.tobytes():
            return plain
        return f"0x{int(fill.view(f'u{fill.itemsize}')):0{2 * fill.itemsize}x}"
    if kind in "iumM":
        return int(fill.view(np.int64) if kind in "mM" else fill)
    if kind in "SVO":
        return base64.b64encode(fill.item()).decode()
    return fill.item()
