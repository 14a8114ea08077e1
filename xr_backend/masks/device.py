"""Running totals under a footprint's masks, kept on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from xr_backend.indexing.positions import Positions, as_index
from xr_backend.masks.footprint import Footprint
from xr_backend.memory.cuda import load_cupy, plain
from xr_backend.memory.cuda_prototype import as_block
from xr_backend.memory.pinned import send
from xr_backend.read.transform import Transform
from xr_backend.reduce.blocks import add
from xr_backend.reduce.fold import Fold, Job


class DeviceTotals:
    """As `Totals`, on the current device. Tiles are added as they come, so last bits may vary."""

    def __init__(self, footprint: Footprint, frames: int, fold: Fold) -> None:
        self._footprint, self._fold = footprint, fold
        self._totals = fold.start((frames + 1, footprint.regions), load_cupy().empty(0))
        self._totals[:, -1:].fill(np.nan)
        self._lists = [
            (each, [plain(mirror.get("device")) for mirror in each.mirrors])
            for each in (footprint.dense, footprint.sparse)
            if len(each.weights)
        ]

    def add(self, values: Any, first: int, patches: range) -> None:
        """Queue the adding of `values[*frames, patch, *cells]`, from frame `first` on."""
        values = plain(values).reshape(-1, len(patches), self._footprint.cells)
        values = values.astype(np.float32) if values.dtype.name == "bfloat16" else values
        totals, same = (
            self._totals[:, first : first + len(values)],
            Transform.identity(values.dtype),
        )
        for each, (table, weights, *cells) in self._lists:
            terms = each.terms(patches, table, *cells)
            add(Job(self._fold, totals, values, same, weights[None], terms), compiled=True)

    def result(self, frames: Positions) -> Any:
        """As `Totals.result`."""
        totals = self._totals.transpose(1, 2, 0)
        if isinstance(frames, range):
            return as_block(totals[as_index(frames)])
        return as_block(totals.take(send(frames), 0))
