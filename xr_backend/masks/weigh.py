"""The arithmetic on the host: the weighted sums of some patches, for each frame."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.masks.footprint import Footprint

Floats = NDArray[np.float64]

_LONGEST = 8192  # OpenBLAS starts threads of its own for a dot product of over 10,000 values
_SHORTEST = 100  # below this, the calls cost more than the arithmetic
_MANY = 501  # NumPy holds the GIL while it makes fewer dot products than this


class Weigher:
    """Sums consecutive patches of a footprint under the masks that touch them, its `regions`."""

    def __init__(self, footprint: Footprint, patches: range) -> None:
        dense, sparse, size = footprint.dense, footprint.sparse, footprint.cells
        terms = dense.of(patches)
        self._rows = dense.weights.reshape(-1, size)[terms.start : terms.stop]
        owners, regions = dense.table[:2, terms.start : terms.stop]
        self._owners = owners - patches.start
        self._steps = [(slice(None), slice(None))]
        if self._owners.tolist() != list(range(len(patches))):
            edges = self._owners.searchsorted(range(len(patches) + 1)).tolist()
            spans = (slice(*edges[n : n + 2]) for n in range(len(patches)))
            self._steps = [(slice(n, n + 1), s) for n, s in enumerate(spans) if s.stop > s.start]

        self._cells = None
        if (terms := sparse.of(patches)) and sparse.cells is not None:
            owners, more, starts, stops = sparse.table[:, terms.start : terms.stop]
            span = slice(starts[0], stops[-1])
            firsts = (owners - patches.start) * size
            self._cells = sparse.cells[span] + firsts.repeat(stops - starts)
            self._weights, self._starts = sparse.weights[span], starts - starts[0]
            regions = np.concatenate([regions, more])

        self._order = regions.argsort(kind="stable")
        self.regions, self._firsts = np.unique(regions[self._order], return_index=True)
        self._totals: Floats | None = None

    def __call__(self, values: Floats, out: Floats) -> None:
        """Fill `out[frame, region]` with the sum and, if there is room, the weight of valid cells.

        `values[frame, patch, cell]` is overwritten.
        """
        sums, invalid = self._dot(values), None
        if not math.isfinite(sums.sum()):
            invalid = np.isnan(values)
            np.copyto(values, 0, where=invalid)
            sums = self._dot(values)
            self._mend(sums, values)
        out[..., 0] = self._by_region(sums)
        if out.shape[-1] == 1:
            return
        if invalid is None:
            out[..., 1] = self._all_weights()
        else:
            np.copyto(values, np.logical_not(invalid, out=invalid))
            out[..., 1] = self._by_region(self._dot(values))

    def _dot(self, values: Floats) -> Floats:
        """Each term of each frame."""
        sums = np.empty((len(values), len(self._order)))
        dense = sums[:, : len(self._rows)]
        for patches, terms in self._steps:
            dense[:, terms] = _dot(values[:, patches], self._rows[terms])
        if self._cells is not None:
            picked = values.reshape(len(values), -1).take(self._cells, 1, mode="clip")
            picked *= self._weights
            np.add.reduceat(picked, self._starts, 1, out=sums[:, len(self._rows) :])
        return sums

    def _mend(self, sums: Floats, values: Floats) -> None:
        """An infinity outside a mask was multiplied by zero: do those terms again without it."""
        for term in np.flatnonzero(np.isnan(sums[:, : len(self._rows)]).any(0)):
            cells = np.flatnonzero(row := self._rows[term])
            sums[:, term] = _dot(values[:, self._owners[term], cells], row[cells])

    def _all_weights(self) -> Floats:
        if self._totals is None:
            sums = [self._rows.sum(1)]
            sums += [] if self._cells is None else [np.add.reduceat(self._weights, self._starts)]
            self._totals = self._by_region(np.concatenate(sums)[None])
        return self._totals

    def _by_region(self, sums: Floats) -> Floats:
        return np.add.reduceat(sums.take(self._order, 1), self._firsts, 1)


def _dot(values: Floats, weights: Floats) -> Any:
    """The dot product along the last axis, in strips that leave the other cores to other tasks."""
    length = values.shape[-1]
    rows = math.prod(np.broadcast_shapes(values.shape[:-1], weights.shape[:-1]))
    count = -(-_MANY // max(rows, 1))
    count = max(count if length >= count * _SHORTEST else 1, -(-length // _LONGEST))
    if count == 1:
        return np.vecdot(values, weights)
    end = length - length % count
    sums = np.vecdot(*(a[..., :end].reshape(*a.shape[:-1], count, -1) for a in (values, weights)))
    return sums.sum(-1) + np.vecdot(values[..., end:], weights[..., end:])
