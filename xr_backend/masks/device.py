"""Running sums under a footprint's masks, kept on a GPU."""

from __future__ import annotations

import functools
from importlib.resources import files
from typing import Any

import numpy as np

from xr_backend.indexing.positions import Positions, as_index
from xr_backend.masks.footprint import Footprint
from xr_backend.memory.cuda import load_cupy
from xr_backend.memory.cuda_prototype import as_block
from xr_backend.read.cuda.place import send

_WARP, _WARPS_PER_BLOCK, _MAX_BLOCKS = 32, 4, 2**16
_SPAN = 4096  # the weights that one warp sums, at most


class DeviceTotals:
    """As `Totals`, on the current device. Sums are added in any order, so last bits may vary."""

    def __init__(self, footprint: Footprint, frames: int, depth: int) -> None:
        self._footprint = footprint
        self._totals = load_cupy().zeros((frames + 1, footprint.regions, depth))
        self._totals[-1:].fill(np.nan)
        self._terms = [
            (terms, [mirror.get("device") for mirror in terms.mirrors])
            for terms in (footprint.dense, footprint.sparse)
            if len(terms.weights)
        ]

    def add(self, values: Any, first: int, patches: range) -> None:
        """Queue the adding of `values[*frames, patch, *cells]`, from frame `first` on."""
        size = self._footprint.cells
        wide = values.astype(np.float64, order="C", copy=False)
        frames = wide.size // (len(patches) * size)
        for terms, (table, weights, *cells) in self._terms:
            if not (some := terms.of(patches)):
                continue
            starts, stops = terms.table[2:, some.start : some.stop]
            spans = -(-int((stops - starts).max()) // _SPAN)
            numbers = (
                *(frames, patches.start, len(patches), size),
                *(table.shape[1], some.start, len(some), spans, _SPAN),
                *self._totals.shape[1:],
            )
            arrays = wide, table, weights, cells[0] if cells else np.uint64(0), self._totals[first:]
            blocks = min(-(-frames * len(some) * spans // _WARPS_PER_BLOCK), _MAX_BLOCKS)
            _kernel()((blocks,), (_WARP * _WARPS_PER_BLOCK,), (*arrays, *map(np.int64, numbers)))

    def result(self, frames: Positions) -> Any:
        """Those of these frames. The one after the last is all NaN."""
        if isinstance(frames, range):
            return as_block(self._totals[as_index(frames)])
        return as_block(self._totals.take(send(frames), 0))


def kernel_source() -> str:
    return files(__package__).joinpath("weigh.cu").read_text()


@functools.cache
def _kernel() -> Any:
    return load_cupy().RawKernel(kernel_source(), "weigh")
