"""JSON documents, and the shapes of value that they hold."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np

from xr_backend.errors import MetadataError, UnsupportedError
from xr_backend.runtime.options import Limits

Json = dict[str, Any]

LARGEST = 2**63 - 1
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel, _BRIEF.maxlist = 80, 3, 12


def parse(data: bytes | memoryview, limits: Limits) -> Json:
    """The object that a metadata file holds, however an editor saved it."""
    limits.check("metadata_bytes", len(data), "The size of the metadata")
    text = _text(bytes(data)).rstrip("\0")
    if text.count("[") + text.count("{") > limits.json_depth:
        limits.check("json_depth", _depth(text), "The nesting of the metadata")
    try:
        document = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise MetadataError(f"The metadata is not JSON ({error}). Repair or restore it.") from None
    return mapping(document, "The metadata")


def _text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("latin-1")  # netCDF-C copies the bytes of attributes as they are


def _depth(text: str) -> int:
    plain = text.encode("ascii", "ignore").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(plain.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(quotes | np.logical_xor.accumulate(quotes))]
    steps = (brackets & 2).view(np.int8) - 1  # the bit is set in [ and {, and clear in ] and }
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


def brief(value: Any) -> str:
    """A value from a store, short and safe to print."""
    return _BRIEF.repr(value)


def malformed(what: str, wanted: str, value: Any) -> MetadataError:
    return MetadataError(f"{what} must be {wanted}, not {brief(value)}. Correct the metadata.")


def unsupported(what: str, value: Any) -> UnsupportedError:
    return UnsupportedError(
        f"The {what} {brief(value)} is not supported. Write the array again without it, or leave "
        "the variable out with drop_variables=."
    )


def required(document: Json, name: str) -> Any:
    if name not in document:
        raise MetadataError(f"The field {name!r} is missing. Correct the metadata.")
    return document[name]


def mapping(value: Any, what: str) -> Json:
    if not isinstance(value, dict):
        raise malformed(what, "an object", value)
    return value


def sequence(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise malformed(what, "a list", value)
    return list(value)


def integer(value: Any, what: str, low: int = 0, high: int = LARGEST) -> int:
    """Writers whose language has only doubles may spell 10 as 10.0."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or not low <= value <= high:
        raise malformed(what, f"an integer from {low} to {high}", value)
    return value


def integers(value: Any, what: str, low: int = 0) -> tuple[int, ...]:
    return tuple(integer(item, f"Each entry of {what}", low) for item in sequence(value, what))


def choice(value: Any, what: str, choices: Collection[Any]) -> Any:
    if isinstance(value, list | dict) or value not in choices:
        raise malformed(what, f"one of {list(choices)}", value)
    return value


def extension(value: Any, what: str) -> tuple[str, Json]:
    """The name and configuration of a v3 codec, data type, grid or key encoding."""
    if isinstance(value, str):
        return value, {}
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise malformed(what, "a name, or an object with a name", value)
    return value["name"], mapping(value.get("configuration") or {}, "A configuration")


def skippable(value: Any) -> bool:
    """Whether a reader that does not know this extension may ignore it."""
    return isinstance(value, dict) and value.get("must_understand") is False
