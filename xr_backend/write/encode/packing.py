"""From values to the stored type. The result is xarray's, but what would be altered is refused."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray import Variable

from xr_backend.codecs import dtypes
from xr_backend.compat.xarray_conventions import CFScaleOffsetCoder
from xr_backend.errors import MetadataError, UnsupportedError
from xr_backend.write.encode import marks as marking

SCALING = ("scale_factor", "add_offset")
PACKING = (*marking.KEYS, *SCALING, "_Unsigned")
NAT = np.iinfo(np.int64).min
_ROUNDING = 4 * np.finfo(np.float64).eps  # what a little arithmetic moves a double by
_REMEDY = (
    "Save it as a new variable with a wider encoding, or with none: drop_encoding() forgets the "
    "one that it was read with."
)


@dataclass(frozen=True, eq=False)
class Pack:
    """It works element by element, so a write applies it to each tile while that is in cache."""

    dtype: np.dtype  # the stored one
    meant: np.dtype  # the same, or with the sign that `_Unsigned` gives it
    fill: Any = None  # of type `meant`: what stands for a missing value
    scaling: dict[str, Any] = field(default_factory=dict)  # the encoding that xarray scales by
    is_time: bool = False  # numbers in which the least int64 is NaT
    exact: bool = False  # nobody asked for this type, so fractions and times may not be rounded
    marks: tuple[Any, ...] = ()  # of type `meant`: what no real value may be stored as
    gaps: tuple[Any, ...] = ()  # the given values that mean "missing", besides NaN
    slack: float = 0.0  # what decoding a time may have moved it by, in its units

    def __call__(self, values: NDArray[Any]) -> NDArray[Any]:
        if values.dtype == self.dtype and self._copies:
            return values
        given = np.atleast_1d(values)
        with np.errstate(over="ignore", invalid="ignore"):
            if is_numeric(self.meant) and is_numeric(given.dtype):
                stored, missing = self._numbers(given)
            else:
                stored, missing = self._cast(given), None
        for mark in self.marks:
            if (lost := stored == mark).any() and (lost := _but(lost, missing)).any():
                raise self._marked(given[lost][0], mark)
        if missing is not None:
            stored[missing] = self._nothing()
        stored = stored if self.meant == self.dtype else stored.view(self.dtype)
        return stored.reshape(values.shape)

    @property
    def _copies(self) -> bool:
        """Whether values of the stored type need nothing done."""
        busy = self.scaling or self.marks or self.gaps or self.fill is not None
        return not busy and self.meant == self.dtype

    def _numbers(self, given: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """The stored values, in a new array if some are missing, and where those are."""
        missing, kind = self._missing(given), dtypes.kind(self.meant)
        if given.dtype == self.meant and not self.scaling:
            return given if missing is None else given.copy(), missing
        if given.dtype.kind == "c" and kind != "c" and given.size:
            raise self._misfit(given.flat[0])
        if given.dtype.isbuiltin == 2:
            given = given.astype(np.float32)  # one of ml_dtypes, which NumPy cannot compare
        values = self._scaled(given) if self.scaling else given
        if values.dtype.kind == "f" and kind in "iu":
            values = np.rint(values)
        stored = values.astype(self.meant, copy=missing is not None)
        for wrong in (self._overflowed(given, values, stored), self._rounded(given, stored)):
            if wrong is not None and wrong.any() and (wrong := _but(wrong, missing)).any():
                raise self._misfit(given[wrong][0])
        return stored, missing

    def _missing(self, given: NDArray[Any]) -> NDArray[np.bool_] | None:
        """Where values are gaps that a cast would not keep; None if nowhere."""
        found = [given == gap for gap in self.gaps]
        if self.is_time and given.dtype == np.int64:
            found.append(given == NAT)
        holds_nan = self.fill is None and dtypes.kind(self.meant) in "fc"
        if dtypes.kind(given.dtype) == "f" and not holds_nan:
            found.append(np.isnan(given))
        missing = reduce(np.logical_or, found) if found else None
        return missing if missing is not None and missing.any() else None

    def _scaled(self, values: NDArray[Any]) -> NDArray[Any]:
        least = np.float32 if values.dtype.kind == "f" else np.float64
        flat = values.astype(np.promote_types(values.dtype, least), copy=False).reshape(-1)
        variable = Variable(("x",), flat, None, self.scaling, fastpath=True)
        return CFScaleOffsetCoder().encode(variable).data.reshape(values.shape)

    def _overflowed(
        self, given: NDArray[Any], values: NDArray[Any], stored: NDArray[Any]
    ) -> NDArray[np.bool_] | None:
        if dtypes.kind(self.meant) in "fc":
            if self.scaling:  # floats are unpacked in their stored type too
                held = np.isfinite(stored) & np.isfinite(given.astype(self.meant, copy=False))
                return np.isfinite(given) & ~held
            safe = self.meant.kind in "fc" and np.can_cast(values.dtype, self.meant)
            return None if safe else np.isfinite(given) & ~np.isfinite(stored)
        if self.meant.kind not in "iu":  # bool, or an integer of a few bits
            return stored.astype(np.int8) != values
        if values.dtype.kind == "b":
            return None
        limits = np.iinfo(self.meant)
        low, high = limits.min, limits.max + 1
        if values.dtype.kind == "f":  # powers of two, which a double holds exactly
            wide = np.promote_types(values.dtype, np.float32).type
            low, high = wide(low), wide(high)
        return (values < low) | (values >= high)

    def _rounded(self, given: NDArray[Any], stored: NDArray[Any]) -> NDArray[np.bool_] | None:
        """A scale or a narrower float states a precision, but not for times or whole numbers."""
        if not self.exact or (self.scaling and not self.is_time):
            return None
        to_float = dtypes.kind(self.meant) in "fc"
        if given.dtype.kind in "iu" and not self.is_time:
            return stored.real.astype(given.dtype) != given if to_float else None
        if not (self.is_time or (given.dtype.kind == "f" and not to_float)):
            return None
        back = stored.astype(np.float64)
        if self.scaling:
            back = back * self.scaling.get("scale_factor", 1) + self.scaling.get("add_offset", 0)
        elif not (back != given).any():
            return None
        return np.abs(back - given) > self.slack + _ROUNDING * np.abs(back)

    def _nothing(self) -> Any:
        if self.fill is not None:
            return self.fill
        if dtypes.kind(self.meant) in "fc":
            return np.nan
        if self.is_time and self.meant == np.int64 and not self.scaling:
            return NAT
        raise UnsupportedError(
            f"There are missing values, but {self.meant} cannot hold them without a _FillValue. "
            "Give a new variable one in its encoding, or replace them with fillna."
        )

    def _cast(self, values: NDArray[Any]) -> NDArray[Any]:
        """Strings must not be cut short, nor times rounded."""
        if values.dtype == self.dtype:
            return values
        try:
            stored = values.astype(self.dtype)
            wrong = (stored.astype(values.dtype) != values) & (values == values)
        except (OverflowError, TypeError, UnicodeError) as error:
            raise UnsupportedError(
                f"Values of {values.dtype} do not fit {self.dtype}: {error}. {_REMEDY}"
            ) from None
        if self.dtype.kind != "V" and wrong.any():
            raise self._misfit(values[wrong][0])
        return stored

    def _misfit(self, value: Any) -> UnsupportedError:
        how = "".join(f", {key}={self.scaling[key]}" for key in SCALING if key in self.scaling)
        rounds = self.exact and not (self.scaling or self.is_time) and self.meant.kind in "iu"
        hint = " To store whole numbers, call .round() first." if rounds else ""
        return UnsupportedError(
            f"{self._named(value)} does not fit the stored type ({self.meant}{how}). "
            f"{_REMEDY}{hint}"
        )

    def _marked(self, value: Any, mark: Any) -> UnsupportedError:
        return UnsupportedError(
            f"{self._named(value)} does not fit: it would be stored as {_plain(mark)!r}, which "
            "marks a gap (_FillValue or missing_value), and be read back as missing. If it is "
            "missing, make it NaN with .where(). If not, save it as a new variable with another "
            "_FillValue, or after drop_encoding()."
        )

    def _named(self, value: Any) -> str:
        return f"{'The encoded time' if self.is_time else 'The value'} {_plain(value)!r}"


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc" or dtypes.kind(dtype) in "if"


def pack_for(
    given: np.dtype,
    dtype: np.dtype,
    attrs: Mapping[str, Any],
    applied: Collection[str],
    *,
    exact: bool,
    slack: float | None = None,
) -> Pack:
    """For numbers that go into an array with these attributes. Times come with a `slack`.

    The attributes that are `applied` are yet to be done to the values. The others are true of
    them already.
    """
    meant = marking.signed(attrs, dtype) if "_Unsigned" in applied else dtype
    as_read = marking.signed(attrs, given)
    if "_Unsigned" not in applied and as_read != given and given != dtype:
        raise MetadataError(
            f"The values are {given} with _Unsigned={attrs['_Unsigned']!r}, and would mean other "
            f"numbers as {dtype}. Decode them first, with xarray.decode_cf."
        )
    scaling = {key: _factor(key, attrs[key]) for key in SCALING if key in applied}
    if scaling and dtype.kind not in "iuf":
        raise MetadataError(f"xarray cannot unpack {dtype}. Store it without {list(scaling)}.")
    if slack is not None:
        scaling = {key: float(factor) for key, factor in scaling.items()}
    masked = [key for key in marking.KEYS if key in applied]
    raw = [key for key in marking.KEYS if key not in applied]
    fill, marks, gaps = marking.fill(attrs, dtype), marking.held(attrs, dtype), []
    if given == dtype and not scaling:  # raw marks are copied as they are
        marks = [mark for mark in marks if mark not in marking.held(attrs, dtype, raw)]
    else:
        gaps = marking.held(attrs, given, raw)
    if scaling and masked:  # xarray then scales in the values' own type
        scaling["_FillValue"] = fill
    replaces = fill is not None and fill == fill and (masked or gaps or dtype.kind in "biu")
    return Pack(
        dtype,
        meant,
        fill.view(meant) if replaces else None,
        scaling,
        is_time=slack is not None,
        exact=exact,
        marks=tuple(mark.view(meant) for mark in marks),
        gaps=tuple(gaps),
        slack=slack or 0.0,
    )


def _factor(key: str, value: Any) -> Any:
    """A float, since xarray scales in the factor's type. NumPy's floats keep their width."""
    numbers = np.ravel(value)
    if numbers.size == 1 and numbers.dtype.kind in "iuf" and np.isfinite(numbers[0]):
        factor = value if isinstance(value, np.float32 | np.float64) else float(numbers[0])
        if factor or key == "add_offset":
            return factor
    raise MetadataError(f"No value can be packed with {key}={value!r}. {_REMEDY}")


def _but(found: NDArray[np.bool_], missing: NDArray[np.bool_] | None) -> NDArray[np.bool_]:
    return found if missing is None else found & ~missing


def _plain(value: Any) -> Any:
    is_time = isinstance(value, np.datetime64 | np.timedelta64)
    return str(value) if is_time else value.item() if isinstance(value, np.generic) else value
