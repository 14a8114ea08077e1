"""Counting times in CF units, in integers, so that what does not fit is known."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray import Variable
from xarray.coders import CFDatetimeCoder

from xr_backend.errors import MetadataError, UnsupportedError
from xr_backend.write.encode.packing import NAT

SECOND = 10**9
STEPS = {
    "days": 86400 * SECOND,
    "hours": 3600 * SECOND,
    "minutes": 60 * SECOND,
    "seconds": SECOND,
    "milliseconds": 10**6,
    "microseconds": 10**3,
    "nanoseconds": 1,
}
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": SECOND}
_ALIASES = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_GREGORIAN = {"standard", "proleptic_gregorian"}
_REFORM = -12_219_292_800  # 1582-10-15 in seconds since 1970: from then on those two agree


@dataclass(frozen=True)
class Clock:
    """What `units` and `calendar` mean. Timedeltas have no calendar."""

    units: str
    calendar: str | None
    origin: int  # in nanoseconds since the calendar's 1970
    step: int  # in nanoseconds
    by_cftime: bool = False  # xarray then reads it through a double, and knows no NaT

    @classmethod
    def of(cls, units: Any, calendar: str | None) -> Clock:
        if calendar is None:
            if not isinstance(units, str) or units not in STEPS:
                raise MetadataError(
                    f"Timedeltas cannot be stored in the units {units!r}. Save them as a new "
                    f"variable, in one of {list(STEPS)}."
                )
            return cls(units, None, 0, STEPS[units])
        # The reader is asked, since it has its own ways with short years and time zones.
        probe = Variable("x", [0, 1], {"units": units, "calendar": calendar})
        try:
            with warnings.catch_warnings(action="ignore"):
                dates = CFDatetimeCoder().decode(probe).values
        except ValueError:
            dates = probe.values
        if dates.dtype.kind not in "MO":
            raise MetadataError(
                f"Dates cannot be stored in the units {units!r} of the calendar {calendar!r}. "
                "Save them as a new variable, in units such as 'seconds since 1970-01-01'."
            )
        seconds, nanoseconds, _ = split(dates)
        zero, one = (int(s) * SECOND + int(n) for s, n in zip(seconds, nanoseconds, strict=True))
        return cls(units, calendar, zero, one - zero, dates.dtype.kind == "O")

    def count(self, times: NDArray[Any], *, whole: bool) -> NDArray[Any]:
        """As int64 if `whole`, and else as float64. NaT is the least int64, or NaN."""
        flat = np.ravel(times)
        seconds, nanoseconds, missing = split(flat)
        self._check(flat, seconds, missing)
        carry, nanoseconds = np.divmod(nanoseconds - self.origin % SECOND, SECOND)
        seconds = seconds - self.origin // SECOND + carry
        near = (seconds * float(SECOND) + nanoseconds) / self.step
        if self.step >= SECOND:
            counts, rest = np.divmod(seconds, self.step // SECOND)
            rest |= nanoseconds
        else:
            counts, rest = np.divmod(nanoseconds, self.step)
            counts += seconds * (SECOND // self.step)
        inexact = (rest != 0) | (np.abs(counts - near) > 2.0**62)  # the second has wrapped round
        if self.by_cftime:
            inexact |= counts.astype(np.float64).astype(np.int64) != counts
        if not whole:
            counts = np.where(inexact, near, counts)
        elif (wrong := inexact & ~missing).any():
            raise UnsupportedError(
                f"The time {flat[wrong][0]} cannot be stored as an integer in the units "
                f"{self.units!r}. Write the store again with other units in its encoding, or "
                "with none: drop_encoding() forgets those that it was read with."
            )
        counts[missing] = NAT if whole else np.nan
        return counts.reshape(np.shape(times))

    def _check(self, times: NDArray[Any], seconds: NDArray[Any], missing: NDArray[Any]) -> None:
        if self.calendar is None or not times.size:
            return
        if missing.any() and self.by_cftime:
            raise UnsupportedError(
                f"There are missing times, but in the units {self.units!r} of the calendar "
                f"{self.calendar!r} they would not be read back as such. Replace or drop them."
            )
        ours = calendar_of(times)
        check_calendars(ours, self.calendar)
        if plain(ours) != plain(self.calendar) and (early := seconds < _REFORM).any():
            raise MetadataError(
                f"The time {times[early][0]} is in the calendar {ours!r}, which differs from the "
                f"stored {self.calendar!r} before 1582-10-15. Use convert_calendar first."
            )


def plain(calendar: Any) -> str:
    """One name for each calendar."""
    name = str(calendar).lower()
    return _ALIASES.get(name, name)


def calendar_of(dates: NDArray[Any]) -> str:
    return "proleptic_gregorian" if dates.dtype.kind == "M" else dates.flat[0].calendar


def are_alike(first: Any, second: Any) -> bool:
    """Whether two calendars have the same dates, at least since 1582."""
    return plain(first) == plain(second) or {plain(first), plain(second)} == _GREGORIAN


def check_calendars(ours: Any, stored: Any) -> None:
    if not are_alike(ours, stored):
        raise MetadataError(
            f"The times are in the calendar {ours!r}, but the stored array has {stored!r}. "
            f"Use convert_calendar({stored!r}) first."
        )


def split(times: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.bool_]]:
    """Seconds since 1970, the nanoseconds beyond them, and which are NaT. No int64 holds both."""
    if times.dtype.kind == "O":
        times = _since_1970(times)
    unit, multiple = np.datetime_data(times.dtype)
    if unit not in _PER_SECOND or multiple != 1:
        unit = "ns" if unit in (*_PER_SECOND, "ps", "fs", "as") else "s"
    times = times.astype(f"{times.dtype.kind}8[{unit}]", copy=False)
    missing = np.isnat(times)
    seconds, ticks = np.divmod(np.where(missing, 0, times.view(np.int64)), _PER_SECOND[unit])
    return seconds, ticks * (SECOND // _PER_SECOND[unit]), missing


def _since_1970(dates: NDArray[Any]) -> NDArray[Any]:
    if not dates.size:
        return np.empty(dates.shape, "m8[us]")
    try:
        midnight = {"hour": 0, "minute": 0, "second": 0, "microsecond": 0}
        epoch = dates.flat[0].replace(year=1970, month=1, day=1, **midnight)
        return (dates - epoch).astype("m8[us]")
    except (AttributeError, TypeError, ValueError):
        kinds = sorted({getattr(date, "calendar", None) or repr(date) for date in dates.flat})
        raise UnsupportedError(
            f"The dates are a mixture of {kinds[:4]}. An array has one calendar, and cftime "
            "dates cannot be missing. Convert, replace or drop the others."
        ) from None
