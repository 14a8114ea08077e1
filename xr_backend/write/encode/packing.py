"""From values to the stored type. The result is xarray's, but what would be altered is refused."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray import Variable
from xarray.coding.variables import CFScaleOffsetCoder

from xr_backend.errors import UnsupportedError

_NAT = np.iinfo(np.int64).min
_SLACK = 1e-6  # what decoding and encoding a time may move it by, in its units


@dataclass(frozen=True, eq=False)
class Pack:
    """It works element by element, so a write applies it to each tile while that is in cache."""

    dtype: np.dtype  # the stored one
    meant: np.dtype  # the same, or with the sign that `_Unsigned` gives it
    fill: Any = None  # of type `meant`: what stands for a missing value
    scaling: dict[str, Any] = field(default_factory=dict)  # the encoding that xarray scales by
    is_time: bool = False  # numbers in which the least int64 is NaT
    exact: bool = False  # nobody asked for this type, so fractions and times may not be rounded

    def __call__(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.meant.kind not in "iuf" or values.dtype.kind not in "biuf":
            return self._cast(values)
        given, values = values, np.atleast_1d(values)
        missing = values == _NAT if self.is_time and values.dtype.kind == "i" else None
        with np.errstate(over="ignore", invalid="ignore"):
            if self.scaling:
                values = self._scaled(values)
            if values.dtype.kind == "f" and (self.fill is not None or self.meant.kind != "f"):
                missing = np.isnan(values) if missing is None else missing
                values = values if self.meant.kind == "f" else np.rint(values)
            stored = values.astype(self.meant, copy=missing is not None)
            wrong = self._altered(values, stored)
            if self._keeps_fractions and given.dtype.kind == "f":
                rounded = np.abs(stored - given) > _SLACK
                wrong = rounded if wrong is None else wrong | rounded
        if missing is not None and missing.any():
            stored[missing] = self._nothing()
            wrong = None if wrong is None else wrong & ~missing
        if wrong is not None and wrong.any():
            raise self._misfit(np.atleast_1d(given)[wrong][0])
        return stored.view(self.dtype).reshape(given.shape)

    @property
    def _keeps_fractions(self) -> bool:
        return self.exact and not self.scaling and (self.is_time or self.meant.kind != "f")

    def _scaled(self, values: NDArray[Any]) -> NDArray[Any]:
        flat = (values if values.dtype.kind == "f" else values.astype(np.float64)).reshape(-1)
        variable = Variable(("x",), flat, None, self.scaling, fastpath=True)
        return CFScaleOffsetCoder().encode(variable).data.reshape(values.shape)

    def _altered(self, values: NDArray[Any], stored: NDArray[Any]) -> NDArray[np.bool_] | None:
        """Where values overflow, or would be read back as missing."""
        if self.meant.kind == "f":
            narrower = not np.can_cast(values.dtype, self.meant)
            return np.isinf(stored) & np.isfinite(values) if narrower else None
        if values.dtype.kind == "b":
            return None
        limits = np.iinfo(self.meant)
        low, high = limits.min, limits.max + 1
        if values.dtype.kind == "f":  # powers of two, which a double holds exactly
            wide = np.promote_types(values.dtype, np.float32).type
            low, high = wide(low), wide(high)
        wrong = (values < low) | (values >= high)
        if self.fill is not None and (self.scaling or self.is_time):
            wrong |= stored == self.fill
        return wrong

    def _nothing(self) -> Any:
        if self.fill is not None:
            return self.fill
        if self.meant.kind == "f":
            return np.nan
        if self.is_time and self.meant == np.int64 and not self.scaling:
            return _NAT
        raise UnsupportedError(
            f"There are missing values, but {self.meant} cannot hold them without a _FillValue. "
            "Give a new variable one in its encoding, or replace them with fillna."
        )

    def _cast(self, values: NDArray[Any]) -> NDArray[Any]:
        """Strings must not be cut short, nor times rounded, nor imaginary parts dropped."""
        if values.dtype == self.dtype:
            return values
        if values.dtype.kind == "c" and self.dtype.kind != "c":
            raise self._misfit(values.flat[0])
        if self.dtype.kind == "b" and (missing := values != values).any():
            values = np.where(missing, self._nothing(), values)
        stored = values.astype(self.dtype)
        if self.dtype.kind in "bSUmM":
            wrong = (stored.astype(values.dtype) != values) & (values == values)
            if wrong.any():
                raise self._misfit(values[wrong][0])
        return stored

    def _misfit(self, value: Any) -> UnsupportedError:
        packing = {k: v for k, v in self.scaling.items() if k in ("scale_factor", "add_offset")}
        packing |= {} if self.fill is None else {"_FillValue": self.fill}
        how = "".join(f", {name}={number}" for name, number in packing.items())
        what = "The encoded time" if self.is_time else "The value"
        return UnsupportedError(
            f"{what} {np.asarray(value).tolist()!r} does not fit the stored type "
            f"({self.meant}{how}). Save it as a new variable with a wider encoding, or with none: "
            "drop_encoding() forgets the one that it was read with."
        )
