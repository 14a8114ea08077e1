"""Running sums under a footprint's masks, kept on the host."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing.positions import Positions, as_index
from xr_backend.masks.footprint import Footprint
from xr_backend.masks.weigh import Floats, Weigher
from xr_backend.read.host.stacks import slabs
from xr_backend.read.host.transform import unpack
from xr_backend.read.transform import Transform
from xr_backend.runtime.scratch import Scratch

_PIECE_ITEMS = 2**19  # are widened to float64 at a time

_WIDE = Scratch()
_WEIGHERS: WeakKeyDictionary[Footprint, dict[range, Weigher]] = WeakKeyDictionary()


class Totals:
    """For each frame and region, the weighted sum and, if `depth` is 2, the valid cells' weight.

    Any thread may add to them. The order in which they do so changes no bit of the result.
    """

    def __init__(self, footprint: Footprint, frames: int, depth: int) -> None:
        self._footprint, self._frames, self._depth = footprint, frames, depth
        self._weighers = _WEIGHERS.setdefault(footprint, {})
        self._parts: dict[tuple[int, int], tuple[NDArray[np.intp], Floats]] = {}

    def add(
        self,
        values: NDArray[Any],
        first: int,
        patches: range,
        transform: Transform | None = None,
        holes: NDArray[np.bool_] | None = None,
    ) -> None:
        """Add `values[*frames, patch, *cells]`, from frame `first` on, but not their `holes`."""
        footprint = self._footprint
        if (weigh := self._weighers.get(patches)) is None:
            weigh = self._weighers[patches] = Weigher(footprint, patches)
        items = len(patches) * footprint.cells
        part, done = np.empty((values.size // items, len(weigh.regions), self._depth)), 0
        for key in slabs(values.shape[: -1 - len(footprint.shape)], _PIECE_ITEMS // items):
            wide = _widened(values[key], transform)
            if holes is not None:
                np.copyto(wide, np.nan, where=holes[key])
            wide = wide.reshape(-1, len(patches), footprint.cells)
            with np.errstate(invalid="ignore", over="ignore"):
                weigh(wide, part[done : (done := done + len(wide))])
        self._parts[first, patches.start] = weigh.regions, part

    def result(self, frames: Positions) -> Floats:
        """Those of these frames. The one after the last is all NaN."""
        totals = np.zeros((self._frames + 1, self._footprint.regions, self._depth))
        totals[-1] = np.nan
        with np.errstate(invalid="ignore", over="ignore"):
            for (first, _), (regions, part) in sorted(self._parts.items()):
                totals[first : first + len(part), regions] += part
        return totals[as_index(frames)]


def _widened(values: NDArray[Any], transform: Transform | None) -> Floats:
    """What a read would give for the values, as float64, in memory that this thread reuses."""
    if transform is not None and transform.unpacks:
        values = unpack(values, transform).astype(transform.dtype, copy=False)
        if values.dtype == np.float64 and values.flags.c_contiguous:
            return values
    wide = _WIDE.array(values.shape, np.float64)
    np.copyto(wide, values, casting="unsafe")
    return wide
