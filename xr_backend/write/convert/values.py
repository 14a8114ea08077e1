"""Making one variable's numbers mean the same in every file, or refusing to."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from dask.array.utils import meta_from_array
from numpy.typing import NDArray
from xarray import SerializationWarning, Variable

from xr_backend.compat.xarray_conventions import decode_cf_variable
from xr_backend.errors import MetadataError, UnsupportedError
from xr_backend.write.convert import times
from xr_backend.write.convert.parts import Part
from xr_backend.write.encode import meaning, text
from xr_backend.write.encode.cf import PACKING, enum_flags
from xr_backend.write.encode.marks import listed
from xr_backend.write.encode.packing import SCALING

Pieces = dict[Part, Variable]  # one variable, in the files that have it

_LARGEST_WHOLE = 2**53  # in a float64


def unified(name: str, pieces: Pieces) -> Pieces:
    """The pieces as they are stored if all are stored alike, and otherwise decoded."""
    _check_meaning(name, pieces)
    if len(set(map(_storage, pieces.values()))) == 1:
        return pieces
    first = next(iter(pieces.values()))
    if _holds(first) in ("dates", "durations"):
        decoded = times.decoded(name, [(part.file, each) for part, each in pieces.items()])
        calendar = first.attrs.get("calendar", "standard")
        encoding = {"calendar": calendar} if times.is_dated(first) else {}
    elif _holds(first) == "text":
        fill = next((mark for each in pieces.values() for mark in listed(each.attrs)), None)
        decoded = [unpacked(_guard_text(name, p.file, v, fill)) for p, v in pieces.items()]
        encoding = {"_FillValue": fill}
    else:
        decoded, encoding = list(map(unpacked, pieces.values())), {}
        if np.result_type(*{each.dtype for each in decoded}).kind in "fc":
            decoded = [unpacked(_guard_integers(name, p.file, v)) for p, v in pieces.items()]
    for each in decoded:
        each.attrs = {key: value for key, value in each.attrs.items() if key not in PACKING}
        each.encoding = dict(encoding)
    return dict(zip(pieces, decoded, strict=True))


def is_recoded(variable: Variable) -> bool:
    """Whether its stored numbers stand for others, and not only for gaps."""
    return not variable.attrs.keys().isdisjoint((*SCALING, "_Unsigned"))


def unpacked(variable: Variable) -> Variable:
    variable = variable.copy(deep=False)  # xarray takes the _FillValue out of what it is given
    with warnings.catch_warnings(action="ignore", category=SerializationWarning):
        return decode_cf_variable("", variable, concat_characters=False, decode_times=False)


def enum_of(variable: Variable) -> Mapping[str, Any]:
    """The dtype metadata in which xarray keeps a NetCDF enum; empty for other variables."""
    metadata = getattr(variable.encoding.get("dtype"), "metadata", None) or variable.dtype.metadata
    return metadata if metadata and "enum" in metadata else {}


def plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _holds(variable: Variable) -> str:
    if variable.dtype.kind in text.KINDS:
        return "text"
    if variable.dtype.names:
        return f"records of {variable.dtype!r}"
    if times.is_dated(variable):
        return "dates"
    return "durations" if times.is_duration(variable) else "numbers"


def _storage(variable: Variable) -> str:
    """Equal for variables whose stored values can be laid end to end."""
    holds, attrs = _holds(variable), variable.attrs
    how = [np.ravel(attrs.get(key, ())).tolist() for key in PACKING]
    if holds in ("dates", "durations"):
        how += [attrs.get("units"), attrs.get("dtype"), times.calendar(variable)]
    return repr([how, holds if holds == "text" else variable.dtype.name])


def _check_meaning(name: str, pieces: Pieces) -> None:
    # Times that are counted differently can be decoded. Other units are never converted.
    kinds = set(map(_holds, pieces.values()))
    keys = [key for key in meaning.KEYS if key != "units" or kinds - {"dates", "durations"}]
    stated: dict[str, tuple[Any, str]] = {}
    for part, variable in pieces.items():
        attrs = enum_flags(np.dtype("u1", metadata=dict(enum_of(variable)))) | variable.attrs
        chosen = attrs if meaning.is_projection(attrs) else keys
        says = {key: plain(attrs[key]) for key in chosen if key in attrs}
        says |= {"values": _holds(variable)}
        says |= {"enum": enum["enum"]} if (enum := enum_of(variable)) else {}
        before = {key: stated.setdefault(key, (value, part.file))[0] for key, value in says.items()}
        odd = (key for key in ("enum", "values") if says.get(key) != before.get(key))
        if key := meaning.difference(before, says) or next(odd, None):
            raise MetadataError(
                f"The variable {name!r} has the {key} {before[key]!r} in {stated[key][1]!r}, but "
                f"{says[key]!r} in {part.file!r}. Make the files agree, or convert them apart."
            )


def _guard_text(name: str, file: str, variable: Variable, fill: Any) -> Variable:
    if fill is None or fill in listed(variable.attrs):
        return variable
    return _guarded(
        variable,
        lambda values: values == fill,
        f"The variable {name!r} holds {fill!r} in {file!r}, which marks a gap in another file. "
        "Give the files the same _FillValue.",
    )


def _guard_integers(name: str, file: str, variable: Variable) -> Variable:
    if variable.dtype.name not in ("int64", "uint64") or "scale_factor" in variable.attrs:
        return variable
    marks = listed(variable.attrs)
    return _guarded(
        variable,
        lambda values: (
            ((values > _LARGEST_WHOLE) | (values < -_LARGEST_WHOLE)) & ~np.isin(values, marks)
        ),
        f"The files store {name!r} in different ways, and its integers in {file!r} are too large "
        "for float64. Give the files the same type and _FillValue.",
    )


def _guarded(variable: Variable, is_wrong: Callable[[Any], Any], message: str) -> Variable:
    """The same values, but reading one that `is_wrong` is an error."""

    def check(values: NDArray[Any]) -> NDArray[Any]:
        if np.any(is_wrong(values)):
            raise UnsupportedError(message)
        return values

    data = variable.data
    return variable.copy(
        data=data.map_blocks(check, meta=meta_from_array(data)) if variable.chunks else check(data)
    )
