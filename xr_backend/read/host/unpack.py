"""CF masking and scaling, done while a chunk is in cache. The results are xarray's, bit for bit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.runtime.scratch import Scratch

_VALUES, _MASK = Scratch(), Scratch()


@dataclass(frozen=True)
class Unpack:
    """From `packed` to floats: cast to `work`, multiply, add, mask, and round to `dtype`.

    The multiplication and the addition each round to `work`.
    """

    packed: np.dtype  # the stored bits, as signed or unsigned as `_Unsigned` says
    work: np.dtype  # float32 or float64
    dtype: np.dtype  # float32 or float64
    missing: tuple[float, ...] = ()  # values that become NaN, as they are after the cast
    scale: float | None = None
    offset: float | None = None

    def __call__(self, raw: NDArray[Any]) -> NDArray[Any]:
        """The values in `work` precision, in memory that this thread's next call reuses."""
        raw = raw.view(self.packed.newbyteorder(raw.dtype.byteorder))
        values = _VALUES.array(raw.shape, self.work)
        np.copyto(values, raw, casting="unsafe")
        mask = None
        if self._packed_missing is None:
            mask = _matches(values, self.missing)
        elif self._packed_missing:
            mask = _matches(raw, self._packed_missing)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        if mask is not None and mask.any():
            np.copyto(values, np.nan, where=mask)
        return values

    @cached_property
    def _packed_missing(self) -> tuple[int, ...] | None:
        """`missing` as packed integers, which are faster to compare, if the cast is exact."""
        if self.packed.kind not in "iu" or self.packed.itemsize >= self.work.itemsize:
            return None if self.missing else ()
        limits = np.iinfo(self.packed)
        return tuple(int(v) for v in self.missing if limits.min <= v <= limits.max and v == int(v))


def _matches(values: NDArray[Any], wanted: tuple[float, ...]) -> NDArray[np.bool_]:
    mask = _MASK.array(values.shape, bool)
    np.equal(values, wanted[0], out=mask)
    for other in wanted[1:]:
        mask |= values == other
    return mask
