"""The one description of what becomes of raw values. NumPy, C and CUDA each carry it out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Step = Callable[[NDArray[Any]], NDArray[Any]]


def swapped_width(dtype: np.dtype) -> int:
    """That of the words whose bytes must be reversed to make it native, or 0."""
    return 0 if dtype.isnative else dtype.itemsize // (2 if dtype.kind == "c" else 1)


@dataclass(frozen=True, eq=False)
class Transform:
    """From stored bits, in either byte order, to values of `dtype`.

    With a `work` type they are *unpacked* as xarray does it, bit for bit: cast to that type,
    multiplied, added to and masked, with a rounding after each. Then come the `steps`.
    """

    packed: np.dtype  # the stored type, as signed or unsigned as `_Unsigned` says
    dtype: np.dtype
    work: np.dtype | None = None  # float32 or float64
    missing: tuple[float, ...] = ()  # values that become NaN, as they are after the cast
    scale: float | None = None
    offset: float | None = None
    steps: tuple[Step, ...] = ()  # element-wise functions, which only the host can run

    @classmethod
    @lru_cache(maxsize=64)
    def identity(cls, dtype: np.dtype) -> Transform:
        return cls(dtype, dtype)

    @cached_property
    def widening(self) -> Transform:
        """Itself if it unpacks. Otherwise the same values as floats, booleans being 0 and 1."""
        if self.unpacks:
            return self
        packed = np.dtype("u1") if self.packed.kind == "b" else self.packed.newbyteorder("=")
        wide = np.result_type(packed, np.float32)
        return Transform(packed, wide, wide)

    @property
    def unpacks(self) -> bool:
        return self.work is not None

    @property
    def unpacked(self) -> np.dtype:
        """The type of the values before the steps."""
        if not self.steps:
            return self.dtype
        return self.packed if self.work is None else self.work

    @cached_property
    def packed_missing(self) -> tuple[int, ...] | None:
        """`missing` as packed integers, if the cast is exact and so they say the same."""
        if self.packed.kind not in "iu" or self.packed.itemsize >= np.dtype(self.work).itemsize:
            return None
        limits = np.iinfo(self.packed)
        return tuple(int(v) for v in self.missing if limits.min <= v <= limits.max and v == int(v))
