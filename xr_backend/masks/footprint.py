"""Masks, cut up along the chunks that they touch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing import positions as pos
from xr_backend.indexing.grid import Axis
from xr_backend.indexing.positions import Positions
from xr_backend.masks.stack import Masks
from xr_backend.memory.mirror import Mirror
from xr_backend.reduce.fold import Terms

Ints = NDArray[np.intp]

_SPARSE = 4  # picking out a cell takes about as long as weighing so many in a row


class MaskedAxis(NamedTuple):
    """The positions along one axis of an array, and how that axis is cut."""

    positions: Positions
    chunk: int
    shards: Axis


@dataclass(eq=False)
class TermList:
    """Weighted sums, each of one patch under one region's mask, in the order of their patches."""

    table: Ints  # rows: the patch, the region, and where the term's weights start and stop
    weights: NDArray[np.float64]
    cells: Ints | None  # within its patch, that of each weight; None if every cell has one
    mirrors: list[Mirror] = field(init=False)

    def __post_init__(self) -> None:
        self.mirrors = [Mirror(a) for a in (self.table, self.weights, self.cells) if a is not None]

    def __reduce__(self) -> tuple[Any, ...]:
        return TermList, (self.table, self.weights, self.cells)

    def terms(self, patches: range, table: Any = None, cells: Any = None) -> Terms:
        """Those of these patches, from the copies of the `table` and the `cells` that are given."""
        some = slice(*self.table[0].searchsorted([patches.start, patches.stop]).tolist())
        longest = int((self.table[3, some] - self.table[2, some]).max(initial=0))
        table, cells = (self.table, self.cells) if table is None else (table, cells)
        return Terms(table[:, some], cells, longest, patches.start)


@dataclass(frozen=True, eq=False)
class Footprint:
    """A *patch* is the extent, along the reduced axes, of a chunk that some mask touches.

    A mask that is mostly zeros is kept as a list of cells, so that many small ones are cheap.
    """

    regions: int
    shape: tuple[int, ...]  # of a patch
    corners: Ints  # each patch's first position, with a row for each axis; in order of shards
    shards: Ints  # each patch's shard, as numbers that ascend
    used: Ints  # how many cells of each patch have a weight; at most that, where masks overlap
    dense: TermList
    sparse: TermList

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.shards)

    @classmethod
    def of(cls, masks: Masks, axes: Sequence[MaskedAxis]) -> Footprint:
        """From masks along these `axes`, none of whose positions repeats."""
        shape = tuple(axis.chunk for axis in axes)
        cells = math.prod(shape)
        cuts = [_cut(*each, axes) for each in masks.boxes()]
        chunks = np.concatenate([np.empty((len(axes), 0), np.intp), *(c.chunks for c in cuts)], 1)
        corners, shards, patches = in_shard_order(chunks, axes)
        regions = _join([np.full(len(cut.counts), cut.region) for cut in cuts])
        counts = _join([cut.counts for cut in cuts])
        is_dense = _join([np.full(len(cut.counts), cut.cells is None) for cut in cuts]) > 0

        table, places = _table(patches[is_dense], regions[is_dense], cells)
        rows, done = np.empty((len(places), *shape)), 0
        for cut in (cut for cut in cuts if cut.cells is None):
            rows[places[done : (done := done + len(cut.counts))]] = cut.weights
        dense = TermList(table, rows.reshape(-1), None)

        lengths = counts[~is_dense]
        table, places = _table(patches[~is_dense], regions[~is_dense], lengths)
        shifts = table[2, places] - (lengths.cumsum() - lengths)
        targets = np.arange(lengths.sum()) + shifts.repeat(lengths)
        weights, inside = np.empty(len(targets)), np.empty(len(targets), np.intp)
        weights[targets] = _join([cut.weights for cut in cuts if cut.cells is not None])
        inside[targets] = _join([cut.cells for cut in cuts if cut.cells is not None])

        used = np.bincount(patches, counts).clip(max=cells).astype(np.intp)
        return cls(
            len(masks), shape, corners, shards, used, dense, TermList(table, weights, inside)
        )


def in_shard_order(chunks: Ints, axes: Sequence[MaskedAxis]) -> tuple[Ints, Ints, Ints]:
    """The distinct columns of `chunks`, shard by shard: their corners, their shards, and the
    place among them of each column."""
    corners = chunks * np.array([axis.chunk for axis in axes], np.intp)[:, None]
    shards = pos.label_rows([a.shards.cells_of(row) for a, row in zip(axes, corners, strict=True)])
    labels = pos.label_rows([shards, *chunks])
    _, first, places = np.unique(labels, return_index=True, return_inverse=True)
    return corners[:, first], shards[first], places


class _Cut(NamedTuple):
    """One mask, chunk by chunk."""

    region: int
    chunks: Ints  # their numbers, with a row for each axis
    counts: Ints  # of the weights in each that are not zero
    weights: NDArray[Any]  # whole chunks of them, or else one for each of `cells`
    cells: Ints | None


def _cut(region: int, box: list[range], mask: NDArray[Any], axes: Sequence[MaskedAxis]) -> _Cut:
    """The mask is that part of the region's which lies in the box."""
    inside = mask if mask.dtype == bool else mask != 0
    shape = [axis.chunk for axis in axes]
    places = [pos.pick(axis.positions, span) for axis, span in zip(axes, box, strict=True)]
    touched = list(map(pos.touched, places, shape))
    layout = list(map(len, touched))
    places = list(map(pos.squeeze_out, places, touched, shape))

    if np.count_nonzero(inside) * _SPARSE >= math.prod(layout) * math.prod(shape):
        inner = tuple(range(mask.ndim, 2 * mask.ndim))
        all_counts = _as_chunks(inside, places, layout, shape).view(np.uint8).sum(inner, np.uint32)
        which, cells = np.nonzero(all_counts), None
        counts, weights = (
            all_counts[which].astype(np.intp),
            _as_chunks(mask, places, layout, shape)[which],
        )
    else:
        points = np.unravel_index(np.flatnonzero(inside), inside.shape)
        laid_out = (pos.as_array(p)[at] for p, at in zip(places, points, strict=True))
        owners, within = zip(*map(np.divmod, laid_out, shape), strict=True)
        numbers = np.ravel_multi_index(owners, layout)
        order = numbers.argsort(kind="stable")
        numbers, counts = np.unique(numbers, return_counts=True)
        which = np.unravel_index(numbers, layout)
        weights, cells = mask[points][order], np.ravel_multi_index(within, shape)[order]
    chunks = np.array([pos.as_array(each)[at] for each, at in zip(touched, which, strict=True)])
    return _Cut(region, chunks, counts, weights, cells)


def _as_chunks(
    values: NDArray[Any], places: list[Positions], layout: list[int], shape: list[int]
) -> NDArray[Any]:
    """An array of `(*layout, *shape)` that has the values in their places, and zeros elsewhere."""
    extent = [count * size for count, size in zip(layout, shape, strict=True)]
    if not all(map(pos.is_all, places, extent)):
        values, given = np.zeros(extent, values.dtype), values
        pos.put(values, places, given)
    values = values.reshape([n for pair in zip(layout, shape, strict=True) for n in pair])
    return values.transpose([*range(0, values.ndim, 2), *range(1, values.ndim, 2)])


def _table(patches: Ints, regions: Ints, lengths: Ints | int) -> tuple[Ints, Ints]:
    """The table of these terms, and the place of each in it."""
    order = patches.argsort(kind="stable")
    lengths = np.broadcast_to(lengths, order.shape)[order]
    stops = lengths.cumsum()
    return np.array([patches[order], regions[order], stops - lengths, stops]), order.argsort()


def _join(arrays: Sequence[Any]) -> NDArray[Any]:
    return np.concatenate(arrays) if arrays else np.empty(0, np.intp)
