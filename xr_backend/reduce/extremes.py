"""The least or the greatest of values that need no unpacking, on the host.

NumPy takes one pass too, in a third of our kernel's time, and its totals are a quarter the size.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.read.host.transform import unpack
from xr_backend.read.transform import Transform


class Extreme(NamedTuple):
    """Stands in for a `Fold`. Its totals have one plane, of the values' own type."""

    name: str  # of the ufunc: minimum or maximum, or to skip NaN, fmin or fmax
    dtype: np.dtype

    @property
    def planes(self) -> int:
        return 1

    def start(self, shape: tuple[int, ...], like: Any) -> NDArray[Any]:
        worst: Any = np.nan
        if self.name in ("minimum", "maximum"):
            limits = (-np.inf, np.inf)
            if self.dtype.kind != "f":
                limits = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
            worst = limits[self.name == "minimum"]
        return np.full((1, *shape), worst, self.dtype)

    def add(self, totals: NDArray[Any], values: NDArray[Any], transform: Transform) -> None:
        values = unpack(values, transform).astype(self.dtype, copy=False)
        axes = tuple(axis for axis, length in enumerate(totals.shape[1:]) if length == 1)
        self.merge(totals, getattr(np, self.name).reduce(values, axes, keepdims=True))

    def merged(self, first: NDArray[Any], *others: NDArray[Any]) -> NDArray[Any]:
        totals = first.copy() if others else first
        for more in others:
            self.merge(totals, more)
        return totals

    def merge(self, totals: NDArray[Any], more: NDArray[Any]) -> None:
        getattr(np, self.name)(totals, more, out=totals)
