"""Times as numbers: the units that a new array gets, and what an existing one takes."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray import SerializationWarning, Variable, apply_ufunc

from xr_backend.compat.xarray_conventions import (
    contains_cftime_datetimes,
    infer_datetime_units,
    infer_timedelta_units,
)
from xr_backend.errors import MetadataError, UnsupportedError, XrBackendError
from xr_backend.runtime.location import Location
from xr_backend.write.encode import clock as clocks
from xr_backend.write.encode.clock import SECOND, STEPS, Clock
from xr_backend.write.encode.meaning import counts_dates
from xr_backend.write.encode.packing import PACKING, SCALING, Pack, pack_for

KEYS = ("units", "calendar")
_INT64, _FLOAT64 = np.dtype("int64"), np.dtype("float64")
_RESOLUTIONS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def is_time(variable: Variable) -> bool:
    return variable.dtype.kind in "mM" or contains_cftime_datetimes(variable)


def counted(attrs: Mapping[Any, Any]) -> str | None:
    """What numbers with these attributes are read as, if that is times."""
    if counts_dates(attrs):
        return "dates"
    return "timedeltas" if str(attrs.get("dtype")).startswith("timedelta64") else None


def encode_new(name: str, variable: Variable, *, named: bool, read: bool) -> tuple[Variable, Pack]:
    """The first encoding that holds the times, in place of the variable's own.

    That was `named` in `encoding=`, or `read` from a file, or neither.
    """
    for key in KEYS:
        if key in variable.attrs:
            raise MetadataError(
                f"The values are times, but attrs has {key!r}. Move it to encoding."
            )
    wanted = {k: v for k, v in variable.encoding.items() if v is not None}
    wanted = {key: wanted[key] for key in (*KEYS, *PACKING, "dtype") if key in wanted}
    dtype = wanted.get("dtype")
    from_values = dtype is None if "units" in wanted else dtype is not None and dtype != _INT64
    if variable.chunks is None or from_values:
        variable = variable.copy(deep=False, data=variable.values)
    if variable.dtype.kind == "m":
        wanted.pop("calendar", None)
    else:
        own = _calendar(variable)
        if not clocks.are_alike(own, wanted.setdefault("calendar", own)):
            if read:
                wanted["calendar"] = own
            else:
                variable = _relabelled(variable, wanted["calendar"])

    failures = []
    for choice in _choices(variable, wanted, named=named, read=read):
        try:
            encoded = _encode(name, variable, choice, rounds=named)
        except XrBackendError as error:
            failures.append(error)
            continue
        if named and failures and "units" in wanted and choice["units"] != wanted["units"]:
            message = (
                f"{name!r} is stored in {choice['units']!r}: {wanted['units']!r} is too coarse."
            )
            warnings.warn(message, SerializationWarning, stacklevel=2)
        return encoded
    raise failures[0]


def encode_like(
    name: str, variable: Variable, dtype: np.dtype, attrs: Mapping[str, Any], applied: list[str]
) -> tuple[Variable, Pack]:
    ours = "timedeltas" if variable.dtype.kind == "m" else "dates"
    if dtype.kind in "mM":
        theirs = "timedeltas" if dtype.kind == "m" else "dates"
    else:  # before xarray noted the dtype of timedeltas, their units were all that told
        theirs = counted(attrs) or ("timedeltas" if str(attrs.get("units")) in STEPS else "")
    if ours != theirs or dtype.kind not in "iufmM":
        has = f"units {attrs['units']!r}" if "units" in attrs else "no units"
        raise MetadataError(
            f"The values are {ours}, but the stored array holds {theirs or dtype}, with {has}. "
            "Save them under another name."
        )
    if dtype.kind in "mM":
        if variable.dtype.kind == "O":
            clock = Clock.of("microseconds since 1970-01-01", "proleptic_gregorian")
            dates = clock.count(variable.values, whole=True).view("M8[us]")
            variable = variable.copy(deep=False, data=dates)
        return variable, Pack(dtype, dtype)
    calendar = None if ours == "timedeltas" else attrs.get("calendar", "standard")
    if calendar is not None:
        clocks.check_calendars(_calendar(variable), calendar)
    clock = Clock.of(attrs.get("units"), calendar)
    return _count(name, variable, clock, dtype, attrs, applied, exact=True)


def _choices(
    variable: Variable, wanted: dict[str, Any], *, named: bool, read: bool
) -> Iterator[dict[str, Any]]:
    """Encodings, the best first."""
    dtype, units = wanted.get("dtype"), wanted.get("units")
    is_delta = variable.dtype.kind == "m"
    if units is None and (dtype is None or dtype == _INT64 or read):
        for units in _default_units(variable):
            yield wanted | {"units": units, "dtype": _INT64}
    elif units is None:  # a narrow type needs coarse units
        infer = infer_timedelta_units if is_delta else infer_datetime_units
        yield wanted | {"units": infer(variable.values), "dtype": dtype}
    else:
        unit, since, origin = str(units).partition(" since ")
        unit = unit.strip().lower().removesuffix("s") + "s"
        if is_delta and not since:
            wanted = wanted | {"units": unit}
        seconds = {"units": f"seconds{since}{origin}", "dtype": _INT64}
        seconds |= {} if is_delta else {"calendar": wanted["calendar"]}
        # One step says nothing of the steps to come, and its file's units were chosen for it alone.
        begins = read and variable.shape[:1] == (1,) and variable.attrs.keys().isdisjoint(PACKING)
        if begins and dtype != _FLOAT64 and STEPS.get(unit, SECOND) >= SECOND:
            yield seconds
        for each in (_INT64, _FLOAT64) if dtype is None else (dtype,):
            yield wanted | {"dtype": each}
        if not named:
            yield seconds
        elif dtype is not None and dtype.kind in "iu":  # as xarray does
            for finer in (each for each in STEPS if STEPS[each] < STEPS.get(unit, 0)):
                yield wanted | {"units": f"{finer}{since}{origin}"}
    if not named:
        calendar = {} if is_delta else {"calendar": _calendar(variable)}
        for units in _default_units(variable):
            yield calendar | {"units": units, "dtype": _INT64}


def _default_units(variable: Variable) -> Iterator[str]:
    """Seconds, or else the values' own resolution, so that later appends fit."""
    kind, loaded = variable.dtype.kind, variable.chunks is None
    since = "" if kind == "m" else " since 1970-01-01"
    if loaded:
        yield f"seconds{since}"
    if kind != "O":
        yield _RESOLUTIONS.get(np.datetime_data(variable.dtype)[0], "seconds") + since
    else:  # xarray reads these through a double, which holds 285 years of microseconds
        yield f"microseconds since {max(_first(variable).year, 1):04d}-01-01"


def _encode(
    name: str, variable: Variable, choice: dict[str, Any], *, rounds: bool
) -> tuple[Variable, Pack]:
    """Times in memory are tried at once. If it `rounds`, a scale is a precision to round to."""
    notes = dict(choice)
    dtype, applied = notes.pop("dtype"), [key for key in PACKING if key in notes]
    if dtype.kind not in "iuf":
        raise MetadataError(f"Times cannot be stored as {dtype}. Use an integer or a float type.")
    if variable.dtype.kind == "m":
        notes["dtype"] = f"timedelta64[{np.datetime_data(variable.dtype)[0]}]"
    clock, attrs = Clock.of(notes["units"], notes.get("calendar")), variable.attrs | notes
    exact = not rounds or notes.keys().isdisjoint(SCALING)
    numbers, pack = _count(name, variable, clock, dtype, attrs, applied, exact=exact)
    if numbers.chunks is None:
        pack(numbers.values)
    kept = {key: value for key, value in variable.encoding.items() if key not in PACKING}
    if "_FillValue" in variable.encoding:
        kept["_FillValue"] = notes.get("_FillValue")
    numbers.attrs, numbers.encoding = attrs, kept
    return numbers, pack


def _count(
    name: str,
    variable: Variable,
    clock: Clock,
    dtype: np.dtype,
    attrs: Mapping[str, Any],
    applied: list[str],
    *,
    exact: bool,
) -> tuple[Variable, Pack]:
    whole = dtype.kind in "iu" and not any(key in applied for key in SCALING)
    given = _INT64 if whole else _FLOAT64
    count = partial(_count_block, name=name, clock=clock, whole=whole)
    numbers = apply_ufunc(count, variable, dask="parallelized", output_dtypes=[given])
    # A time that was read from a float has been rounded to the resolution of its own type.
    tick = 1000 if clock.by_cftime or variable.dtype.kind == "O" else 1
    slack = min(1.5 * tick / clock.step, 1e-3)
    return numbers, pack_for(given, dtype, attrs, applied, exact=exact, slack=slack)


def _count_block(times: NDArray[Any], name: str, clock: Clock, whole: bool) -> NDArray[Any]:
    with Location(variable=name):
        return clock.count(times, whole=whole)


def _calendar(variable: Variable) -> str:
    return _first(variable).calendar if variable.dtype.kind == "O" else "proleptic_gregorian"


def _first(variable: Variable) -> Any:
    return variable[(slice(1),) * variable.ndim].values.flat[0]


def _relabelled(variable: Variable, calendar: str) -> Variable:
    """The dates of the same names in a calendar that the user asked for, as xarray stores them."""
    import cftime

    dates = variable.values
    if dates.dtype.kind == "M":
        dates = dates.astype("M8[us]").astype(object)
    result = np.empty(dates.shape, object)
    for index, date in np.ndenumerate(dates):
        with suppress(AttributeError, ValueError):
            fields = (date.year, date.month, date.day, date.hour, date.minute, date.second)
            result[index] = cftime.datetime(*fields, date.microsecond, calendar=calendar)
        if result[index] is None:
            raise UnsupportedError(
                f"The calendar {calendar!r} of the encoding has no date {date}. Remove it from "
                "the encoding, or use convert_calendar."
            )
    return variable.copy(deep=False, data=result)
