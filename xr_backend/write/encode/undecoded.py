"""Values that were never decoded go into an array as they are, so both must mean the same."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from xarray import Variable

from xr_backend.compat.xarray_conventions import decode_cf_variable
from xr_backend.engine.attributes import respelled
from xr_backend.errors import MetadataError
from xr_backend.write.encode import clock as clocks
from xr_backend.write.encode import marks, packing, text, times
from xr_backend.write.encode.clock import Clock

_NEUTRAL = {"scale_factor": 1, "add_offset": 0}


def is_packed(variable: Variable) -> bool:
    """Whether its attributes say that decoding would change its values. A NaN mark would not."""
    attrs = variable.attrs
    marked = any(mark == mark for mark in marks.listed(attrs))
    return marked or any(attrs.get(key) is not None for key in (*_NEUTRAL, "_Unsigned"))


def check_packing(variable: Variable, dtype: np.dtype, attrs: Mapping[str, Any]) -> None:
    ours = respelled(variable.attrs, dtype)  # as the stored ones were
    if packing.is_numeric(dtype):
        for key, neutral in _NEUTRAL.items():
            if (marks.listed(ours, [key]) or [neutral]) != (
                marks.listed(attrs, [key]) or [neutral]
            ):
                raise _differs([key], ours, attrs)
        if marks.signed(ours, dtype) != marks.signed(attrs, dtype):
            raise _differs(["_Unsigned"], ours, attrs)
        agree = set(marks.held(ours, dtype)) == set(marks.held(attrs, dtype))
    else:
        agree = set(text.marks_of(ours)) == set(text.marks_of(attrs))
    if not agree:
        raise _differs(list(marks.KEYS), ours, attrs)


def check_timing(variable: Variable, ours: Mapping[Any, Any], attrs: Mapping[str, Any]) -> None:
    """For numbers, which are times by `ours` if at all."""
    kind, stored = times.counted(ours), times.counted(attrs)
    if kind is None and stored is None:
        return
    if "dates" not in (kind, stored):
        if ours.get("units") == attrs.get("units"):
            return
    elif kind == stored:
        calendars = [notes.get("calendar", "standard") for notes in (ours, attrs)]
        clocks.check_calendars(*calendars)
        one_calendar = clocks.plain(calendars[0]) == clocks.plain(calendars[1])
        if one_calendar and ours["units"] == attrs["units"]:
            return
        own, clock = Clock.of(ours["units"], calendars[0]), Clock.of(attrs["units"], calendars[1])
        if (own.origin, own.step) == (clock.origin, clock.step):
            if not one_calendar:  # counting refuses the dates on which the two differ
                raw = Variable(variable.dims, variable.values, {**variable.attrs, **ours})
                clock.count(decode_cf_variable("time", raw).values, whole=False)
            return
    if kind is None:
        raise MetadataError(
            f"The values are plain numbers, but the stored array holds {stored}, in "
            f"{attrs.get('units')!r}. Pass times, or put those units in the variable's attrs."
        )
    raise _differs(list(times.KEYS), ours, attrs)


def _differs(keys: list[str], ours: Mapping[Any, Any], theirs: Mapping[Any, Any]) -> MetadataError:
    def spelled(attrs: Mapping[Any, Any]) -> str:
        present = [key for key in keys if attrs.get(key) is not None]
        pairs = (f"{key}={np.asarray(attrs[key]).tolist()!r}" for key in present)
        return " and ".join(pairs) or f"no {keys[0]}"

    return MetadataError(
        f"The values are encoded with {spelled(ours)}, but the stored array has "
        f"{spelled(theirs)}. Decode them first, with xarray.decode_cf."
    )
