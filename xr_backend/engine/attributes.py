"""The attributes that say how values are masked and packed, spelled as xarray needs them.

Writers copy them from NetCDF as text, or as lists of one. xarray would then mask nothing, or make
objects, or fail on the first read.
"""

from __future__ import annotations

import base64
import json
import re
import struct
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from xr_backend.codecs import dtypes
from xr_backend.errors import MetadataError

_MARKS = ("_FillValue", "missing_value")


def respelled(
    attrs: Mapping[str, Any], dtype: np.dtype, *, typed_fill: bool = False, applied_to: str = ""
) -> dict[str, Any]:
    """The attributes of an array of this type, without those of them that are null or empty.

    With `typed_fill`, `_FillValue` is one value of the type, in the JSON that xarray gives it.
    One that makes no sense is kept. If they are to be `applied_to` a variable, which that names,
    it is an error where no value could be right without it, and else a warning.
    """
    is_numeric = dtypes.kind(dtype) in "iufc"
    parsers = dict(_PARSERS) if is_numeric else {}
    if typed_fill:
        parsers["_FillValue"] = partial(_typed_fill, dtype=dtype), f"a value of type {dtype}"
    result = dict(attrs)
    for name in (name for name in attrs if name in parsers):
        parse, wanted = parsers[name]
        try:
            result[name] = parse(attrs[name])
        except (TypeError, ValueError, OverflowError, struct.error):
            if not applied_to or name.startswith("valid_"):
                continue
            problem = f"The attribute {name} is {attrs[name]!r:.80}, which is not {wanted}."
            if name in ("scale_factor", "add_offset") or (typed_fill and name == "_FillValue"):
                raise MetadataError(
                    f"{problem} Correct it, or open with mask_and_scale=False or drop_variables=."
                ) from None
            message = f"{applied_to}: {problem} It has no effect until you correct it."
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        else:
            if result[name] is None:
                del result[name]
    # JSON does not tell 1 from 1.0, and xarray unpacks in that type: it would drop fractions.
    if is_numeric and type(scale := result.get("scale_factor")) is int:
        is_masked = any(name in result for name in _MARKS)
        result["scale_factor"] = float(scale) if is_masked or dtype.kind not in "iu" else scale
    return result


def texts_respelled(attrs: Mapping[str, Any], dtype: np.dtype, applied_to: str) -> dict[str, Any]:
    """As `respelled`, for a file. Its attributes have types, so only text can be misspelled."""
    names = [name for name in (*_MARKS, "scale_factor", "add_offset") if name in attrs]
    given = {name: attrs[name] for name in names if isinstance(attrs[name], str | bytes)}
    if not given or dtype.kind not in "iuf":
        return dict(attrs)
    texts = {k: v if isinstance(v, str) else v.decode(errors="replace") for k, v in given.items()}
    found = respelled(texts, dtype, applied_to=applied_to)
    if "scale_factor" in found:
        found["scale_factor"] = float(found["scale_factor"])
    return {k: found.get(k, v) for k, v in attrs.items() if k in found or k not in given}


def _one(value: Any) -> Any:
    if not (numbers := _numbers(value)):
        return None
    (number,) = numbers
    return number


def _marks(value: Any) -> Any:
    """One number or several. If the array's own fill value was put here, it stays."""
    if isinstance(value, np.generic | bool):
        return value
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,3}(\s\d{3})+", value):
        raise ValueError(value)  # "1 000" may be a thousand
    numbers = _numbers(value)
    return numbers if len(numbers) > 1 else _one(numbers)


def _range(value: Any) -> Any:
    if not (numbers := _numbers(value.replace(",", " ") if isinstance(value, str) else value)):
        return None
    low, high = numbers
    return [low, high]


def _truth(value: Any) -> Any:
    """Only xarray's own "false" makes unsigned values signed: as a boolean it may be a default."""
    (word,) = value if isinstance(value, list) else [value]
    if word in (None, ""):
        return None
    if (word := str(word).strip().lower()) not in ("true", "false"):
        raise ValueError(word)
    return word if word == "true" else value


_PARSERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    **dict.fromkeys(("scale_factor", "add_offset", "valid_min", "valid_max"), (_one, "one number")),
    **dict.fromkeys(_MARKS, (_marks, "a number, or a list of them")),
    "valid_range": (_range, "two numbers"),
    "_Unsigned": (_truth, "'true' or 'false'"),
}


def _typed_fill(value: Any, dtype: np.dtype) -> Any:
    """xarray's spellings, and those of writers that copy a NetCDF attribute as text or a list."""
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    if value is None or (value == "" and dtypes.kind(dtype) in "iufc"):
        return None
    if dtype.kind == "c":
        return complex(*map(_float, value if isinstance(value, list) else [value]))
    if dtypes.kind(dtype) == "f":
        with np.errstate(over="ignore"):
            return _float(value) if isinstance(value, str) else np.asarray(float(value), dtype)[()]
    if dtype.kind in "iu":
        value = _number(value) if isinstance(value, str) else value
        return value if isinstance(value, float) and not np.isfinite(value) else int(value)
    if dtype.kind == "b":
        return bool(json.loads(value.lower()) if isinstance(value, str) else value)
    if dtype.kind == "O" and isinstance(value, str):
        return base64.b64decode(value, validate=True)
    return np.asarray(value, dtype)[()]


def _numbers(value: Any) -> list[int | float]:
    """Those in a list, or in text. A comma alone parts none, since "1,5" may be one and a half."""
    if isinstance(value, str):
        return [_number(word) for word in re.split(r",?\s+", value.strip("[] \t\n\0")) if word]
    if isinstance(value, list):
        return [number for item in value for number in _numbers(item)]
    if type(value) not in (int, float, type(None)):
        raise TypeError(value)
    return [] if value is None else [value]


def _number(text: str) -> int | float:
    return int(text) if text.strip().lstrip("+-").isdecimal() else _float(text)


def _float(value: Any) -> float:
    """Base64 of eight bytes ends in "=", which no number does. ncdump ends a float32 in "f"."""
    if not isinstance(value, str):
        return float(value)
    if value.endswith("="):
        return struct.unpack("<d", base64.b64decode(value, validate=True))[0]
    return float(re.sub(r"(?<=[\d.N])f$", "", value))
