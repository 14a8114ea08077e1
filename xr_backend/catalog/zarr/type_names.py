"""The names of data types in metadata, to and from NumPy's."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from xr_backend.catalog.zarr import documents as d
from xr_backend.codecs.dtypes import CORE, EXTENDED, OBJECT, STRING
from xr_backend.errors import MetadataError, UnsupportedError

_ALIASES = {"complex_float32": "complex64", "complex_float64": "complex128"}
_VARIABLE: dict[str, np.dtype] = {
    "string": STRING,
    "bytes": OBJECT,
    "variable_length_bytes": OBJECT,
}
_SIZED = {"fixed_length_utf32": ("U", 4), "null_terminated_bytes": ("S", 1), "raw_bytes": ("V", 1)}
_TIMES = {"numpy.datetime64": "M8", "numpy.timedelta64": "m8"}
_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "μs", "ns", "ps", "fs", "as", "generic")
_TYPESTR = re.compile(
    r"[<>|=]?(b1|[iu][1248]|f[248]|c8|c16|[SUV][1-9]\d{0,9}|O8?|[mM]8(\[([1-9]\d{0,8})?\w\w?\])?)",
    re.ASCII,
)
_LARGEST_ITEM = 2**31 - 1


def from_v2(value: Any) -> np.dtype:
    """The stored type, in its byte order. Of "|O", only the filters say more."""
    if isinstance(value, list):
        return _struct([_v2_field(field) for field in value])
    if not isinstance(value, str):
        raise d.malformed("A data type", "a string or a list of fields", value)
    if value in CORE or value in EXTENDED:
        return from_v3(value)
    try:
        if _TYPESTR.fullmatch(value):
            return np.dtype(value.replace("O8", "O"))
    except (TypeError, ValueError):
        pass
    raise d.unsupported("data type", value)


def _v2_field(field: Any) -> tuple[Any, ...]:
    if not isinstance(field, list) or len(field) not in (2, 3):
        raise d.malformed("A field", "[name, type] or [name, type, shape]", field)
    shape = d.integers(field[2], "a field's shape", 1) if field[2:] else ()
    return field[0], from_v2(field[1]), shape


def from_v3(value: Any) -> np.dtype:
    name, config = d.extension(value, "data_type")
    name = _ALIASES.get(name, name)
    if name in CORE:
        return np.dtype(name)
    if name in EXTENDED:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    if name in _VARIABLE:
        return _VARIABLE[name]
    if name in _SIZED:
        return _sized(*_SIZED[name], config.get("length_bytes"), "length_bytes")
    if re.fullmatch(r"r[0-9]{1,10}", name):
        return _sized("V", 8, int(name[1:]), "The number of raw bits")
    if name in _TIMES:
        unit = d.choice(config.get("unit"), "A time unit", _UNITS)
        scale = d.integer(config.get("scale_factor", 1), "A time's scale_factor", 1, 2**31 - 1)
        return np.dtype(_TIMES[name] + ("" if unit == "generic" else f"[{scale}{unit}]"))
    if name in ("struct", "structured"):
        return _struct([_v3_field(field) for field in d.sequence(config.get("fields"), "fields")])
    raise d.unsupported("data type", name)


def _sized(code: str, unit: int, length: Any, what: str) -> np.dtype:
    count, rest = divmod(d.integer(length, what, unit, _LARGEST_ITEM), unit)
    if rest:
        raise d.malformed(what, f"a multiple of {unit}", length)
    return np.dtype(f"{code}{count}")


def _v3_field(field: Any) -> tuple[Any, ...]:
    if isinstance(field, dict):
        field = [field.get("name"), field.get("data_type")]
    if not isinstance(field, list | tuple) or len(field) != 2:
        raise d.malformed("A field", "a name and a data type", field)
    return field[0], from_v3(field[1]), ()


def _struct(fields: list[tuple[Any, ...]]) -> np.dtype:
    if not fields or not all(isinstance(name, str) for name, _, _ in fields):
        raise MetadataError("A structured type needs fields with names. Correct the metadata.")
    if any(dtype.hasobject for _, dtype, _ in fields):
        raise d.unsupported("variable-length field in", [name for name, _, _ in fields])
    try:
        size = sum(np.dtype((dtype, shape)).itemsize for _, dtype, shape in fields)
        d.integer(size, "The size of a structured type", 1, _LARGEST_ITEM)
        return np.dtype(fields)
    except (TypeError, ValueError, OverflowError) as error:
        raise MetadataError(f"The fields make no data type: {d.brief(str(error))}.") from None


def to_v3(dtype: np.dtype) -> Any:
    """The `data_type` of a v3 array. Objects are taken to be byte strings."""
    if dtype.name in CORE or dtype.name in EXTENDED:
        return dtype.name
    if dtype.kind in "TO" and not dtype.names:
        return "string" if dtype.kind == "T" else "variable_length_bytes"
    config: d.Json
    if dtype.names:
        name = "struct"
        config = {"fields": [{"name": n, "data_type": to_v3(dtype[n])} for n in dtype.names]}
    elif dtype.kind in "mM":
        name = "numpy.datetime64" if dtype.kind == "M" else "numpy.timedelta64"
        config = dict(zip(("unit", "scale_factor"), np.datetime_data(dtype), strict=True))
    elif dtype.kind in "USV" and dtype.itemsize and not dtype.shape:
        name = next(name for name, (code, _) in _SIZED.items() if code == dtype.kind)
        config = {"length_bytes": dtype.itemsize}
    else:
        raise UnsupportedError(f"Zarr v3 has no data type for {dtype}. Convert it with astype.")
    return {"name": name, "configuration": config}
