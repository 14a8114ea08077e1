"""Running totals under a footprint's masks, kept on the host."""

from __future__ import annotations

import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing.positions import Positions, as_index
from xr_backend.masks.footprint import Footprint
from xr_backend.read.host.transform import unpack
from xr_backend.read.transform import Transform
from xr_backend.reduce.blocks import add
from xr_backend.reduce.fold import Fold, Job, Terms

Floats = NDArray[np.float64]


class _Work(NamedTuple):
    """The regions that touch some patches, and terms whose slots are places among those."""

    regions: NDArray[np.intp]
    terms: list[tuple[Floats, Terms]]  # with their weights


_WORK: WeakKeyDictionary[Footprint, dict[range, _Work]] = WeakKeyDictionary()


class Totals:
    """Any thread may add to them. The order in which they do so changes no bit of the result."""

    def __init__(self, footprint: Footprint, frames: int, fold: Fold, *, compiled: bool) -> None:
        self._footprint, self._frames = footprint, frames
        self._fold, self._compiled = fold, compiled
        self._work = _WORK.setdefault(footprint, {})
        self._parts: dict[tuple[int, int], tuple[NDArray[np.intp], Floats]] = {}

    def add(
        self,
        values: NDArray[Any],
        first: int,
        patches: range,
        transform: Transform,
        holes: NDArray[np.bool_] | None = None,
    ) -> None:
        """Add `values[*frames, patch, *cells]`, from frame `first` on, but not their `holes`."""
        if (work := self._work.get(patches)) is None:
            work = self._work[patches] = _work(self._footprint, patches)
        if holes is not None:
            values = np.where(holes, np.nan, unpack(values, transform).astype(transform.dtype))
            transform = Transform.identity(values.dtype)
        frames = values.shape[: -1 - len(self._footprint.shape)]
        values = values.reshape(*frames, len(patches), self._footprint.cells)
        totals = self._fold.start((*frames, len(work.regions)), values)
        for weights, terms in work.terms:
            each = weights[(None,) * len(frames)]
            add(Job(self._fold, totals, values, transform, each, terms), compiled=self._compiled)
        part = totals.reshape(len(totals), math.prod(frames), len(work.regions))
        self._parts[first, patches.start] = work.regions, part

    def result(self, frames: Positions) -> Floats:
        """`(frames, regions, planes)`, of these frames. The one after the last is all NaN."""
        totals = self._fold.start((self._frames + 1, self._footprint.regions), np.empty(0))
        totals[:, -1] = np.nan
        for (first, _), (regions, part) in sorted(self._parts.items()):
            place = np.s_[:, first : first + part.shape[1], regions]
            self._fold.merge(some := totals[place], part)
            totals[place] = some
        return np.moveaxis(totals[:, as_index(frames)], 0, -1)


def _work(footprint: Footprint, patches: range) -> _Work:
    found = [(each.weights, each.terms(patches)) for each in (footprint.dense, footprint.sparse)]
    regions = np.unique(np.concatenate([terms.table[1] for _, terms in found]))
    work = _Work(regions, [])
    for weights, terms in (each for each in found if each[1].longest):
        table = terms.table.copy()
        table[1] = regions.searchsorted(table[1])
        work.terms.append((weights, terms._replace(table=table)))
    return work
