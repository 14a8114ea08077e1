"""Totals of one of our views, by tasks that sum each chunk as they decode it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from dask.array.core import Array, concatenate
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, TaskRef
from numpy.typing import NDArray

from xr_backend.graph.chunks import DEVICE_BATCH_BYTES, block_limit
from xr_backend.graph.costs import cells_touched, decoded_items, share_decoded
from xr_backend.graph.layer import source_key, source_layers
from xr_backend.graph.names import digest
from xr_backend.graph.source_view import SourceView
from xr_backend.graph.survey import Reducer
from xr_backend.graph.tasks import task_width
from xr_backend.graph.views import Joined, View
from xr_backend.indexing import positions as pos
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Selection
from xr_backend.masks.footprint import Footprint
from xr_backend.masks.graph.totals import Box, Weighing, footprint_node, merged, totals_array
from xr_backend.masks.reduce import MaskedReduction, along, can_reduce
from xr_backend.memory.cuda_prototype import CuPyPrototype
from xr_backend.read.cuda.choice import choose
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source


@dataclass(frozen=True, eq=False)
class Reduce(Reducer):
    """Given a source and a footprint, the totals of a block whose dims are in this `order`."""

    reduction: MaskedReduction
    order: tuple[int, ...]  # of the dims, among the reduction's frames
    task_count: int  # as for a `Read`

    def __call__(self, source: Source, footprint: Footprint) -> Any:
        totals = self.reduction.run(source, footprint, task_width(self.task_count))
        totals = totals.reshape(self.reduction.wanted.shape + totals.shape[1:])
        return totals.transpose(*self.order, totals.ndim - 2, totals.ndim - 1)

    def cost(self, source: Source, *others: Any) -> tuple[Plan, int]:
        (footprint,), reduction = others, self.reduction
        size = reduction.wanted.sum() * footprint.used[reduction.patches].sum()
        return reduction.plan(source, footprint)[0], int(size)


def stored_totals(view: View, job: Weighing, annotations: Mapping[str, Any] | None) -> Array | None:
    """None if some of the view is more than an outer selection of a plainly stored array, or
    takes so little of its chunks that reading parts is faster."""
    source_views = list(view.source_views())
    if not all(_is_simple(source_view, job.reduced) for source_view in source_views):
        return None
    return _Builder(job, annotations, len(source_views)).totals(view, list(map(range, view.shape)))


def _is_simple(source_view: SourceView, reduced: Sequence[int]) -> bool:
    """Whether each dim runs along an axis of its own, and no reduced position comes twice."""
    indexes = [index for index in source_view.selection.indexes if index.dims]
    dims = [dim for index in indexes for dim in index.dims]
    summed = [index.positions for index in indexes if index.dims[0] in reduced]
    return (
        can_reduce(source_view.source)
        and source_view.selection.size > 0
        and len(dims) == len(set(dims)) == len(indexes)
        and all(length == 1 or dim in dims for dim, length in enumerate(source_view.shape))
        and bool(summed)
        and all(len(pos.distinct(positions)) == len(positions) for positions in summed)
        and not _takes_parts(source_view, reduced)
    )


def _takes_parts(source_view: SourceView, reduced: Sequence[int]) -> bool:
    """Whether parts of all chunks under a frame cost less than one whole, going by the first."""
    pairs = zip(source_view.selection.indexes, source_view.source.array.meta.chunks, strict=True)
    summed = [(at, grid) for (dims, at), grid in pairs if dims and dims[0] in reduced]
    count = math.prod(len(cells_touched(*pair)) for pair in summed)
    return 2 * count * share_decoded(source_view) <= 1


@dataclass
class _Builder:
    """`where` says, for each dim of a view, which positions of the job's masks or roi it has."""

    job: Weighing
    annotations: Mapping[str, Any] | None
    source_views: int

    def totals(self, view: View, where: list[Positions]) -> Array:
        if isinstance(view, Joined):
            return self._joined(view, where)
        for dim, cells in self._cells(view).items():
            if np.count_nonzero(np.diff(cells)) >= len(np.unique(cells)):  # it comes back to a cell
                order = cells.argsort(kind="stable")
                index: list[Positions] = list(map(range, view.shape))
                index[dim] = order
                inner = view.select(Selection.outer(index))
                return self._take(
                    self.totals(inner, _pick(where, dim, order)), dim, order.argsort()
                )
        return self._leaf(view, where)

    def _joined(self, view: Joined, where: list[Positions]) -> Array:
        places = pos.compact(pos.as_array(view.order).argsort())
        edges = np.cumsum([0, *(part.shape[view.axis] for part in view.parts)]).tolist()
        parts = [
            self.totals(part, _pick(where, view.axis, pos.pick(places, range(*ends))))
            for part, ends in zip(view.parts, pairwise(edges), strict=True)
        ]
        if view.axis in self.job.reduced:
            while len(parts) > 1:
                parts = [*parts[2:], merged(self.job.fold, *parts[:2])]
            return parts[0]
        joined = concatenate(parts, self.job.kept.index(view.axis))
        return self._take(joined, view.axis, view.order)

    def _take(self, totals: Array, dim: int, positions: Positions) -> Array:
        return totals[(slice(None),) * self.job.kept.index(dim) + (pos.as_index(positions),)]

    def _cells(self, source_view: SourceView) -> dict[int, NDArray[np.intp]]:
        """Along each kept dim, the cell of each position. A block of totals lies in one cell."""
        cells = {dim: np.zeros(1, np.intp) for dim in self.job.kept}
        for grid, (dims, positions) in zip(
            source_view.cells, source_view.selection.indexes, strict=True
        ):
            if dims and dims[0] in cells:
                cells[dims[0]] = grid.cells_of(pos.as_array(positions))
        source = source_view.source
        on_device = isinstance(source.prototype, CuPyPrototype) and choose(source).framing
        return _in_batches(cells, source_view) if on_device else cells

    def _leaf(self, source_view: SourceView, where: list[Positions]) -> Array:
        job, source, kept = self.job, source_view.source, self.job.kept
        indexes = {
            axis: index
            for axis, index in enumerate(source_view.selection.indexes)
            if not index.dims or index.dims[0] in kept
        }
        # A reduction has the kept dims in the order of their axes.
        stored = [kept.index(index.dims[0]) for index in indexes.values() if index.dims]
        stored += [n for n in range(len(kept)) if n not in stored]
        order = tuple(map(stored.index, range(len(kept))))

        chunks = tuple(map(_run_lengths, self._cells(source_view).values()))
        node = self._footprint(source_view, where)
        shares = _shares(node.value, math.prod(map(max, chunks)) * source.dtype.itemsize)
        roi = pos.take(job.roi, [where[dim] for dim in kept])
        blocks = roi
        for n, sizes in enumerate(chunks):
            blocks = np.logical_or.reduceat(blocks, np.cumsum([0, *sizes[:-1]]), n)
        task_count = self.source_views * len(shares) * int(np.count_nonzero(blocks))

        def parts(_: object, box: Box, wanted: NDArray[np.bool_]) -> Iterator[Any]:
            positions = {
                axis: pos.pick(all_of_them, box[kept.index(dims[0])]) if dims else all_of_them
                for axis, (dims, all_of_them) in indexes.items()
            }
            for patches in shares:
                reduction = MaskedReduction(positions, wanted.transpose(stored), patches, job.fold)
                yield Reduce(reduction, order, task_count), TaskRef(source_key(source)), node.ref()

        layers = source_layers([source])
        inputs = HighLevelGraph(layers, {name: set() for name in layers})
        prototype = source.prototype
        return totals_array(job, roi, chunks, prototype, parts, inputs, [node], self.annotations)

    def _footprint(self, source_view: SourceView, where: list[Positions]) -> DataNode:
        reduced, known = self.job.reduced, self.job.footprints
        summed = {
            reduced.index(dims[0]): along(source_view.source, axis, positions)
            for axis, (dims, positions) in enumerate(source_view.selection.indexes)
            if dims and dims[0] in reduced
        }
        index = tuple(where[dim] for dim in reduced)
        if (name := digest(index, tuple(summed.items()))) not in known:
            masks = self.job.masks.take(index, list(summed))
            known[name] = footprint_node(Footprint.of(masks, list(summed.values())))
        return known[name]


def _in_batches(
    cells: dict[int, NDArray[np.intp]], view: SourceView
) -> dict[int, NDArray[np.intp]]:
    """With neighbouring cells as one, until that is enough for nvCOMP."""
    counts = {dim: len(np.unique(each)) for dim, each in cells.items()}
    nbytes = decoded_items(view) * view.source.dtype.itemsize // math.prod(counts.values())
    most, joined = min(DEVICE_BATCH_BYTES, block_limit()) // max(1, nbytes), dict(cells)
    for dim in reversed(cells):
        joined[dim] = cells[dim] // (factor := max(1, min(most, counts[dim])))
        most //= factor
    return joined


def _shares(footprint: Footprint, bytes_per_cell: int) -> list[range]:
    """The patches, in runs of whole shards that each decode to about Dask's size for a block."""
    most = block_limit() // (footprint.cells * bytes_per_cell)
    shares: list[range] = []
    for ends in pairwise(np.cumsum([0, *_run_lengths(footprint.shards)]).tolist()):
        if shares and ends[1] - shares[-1].start <= most:
            shares[-1] = range(shares[-1].start, ends[1])
        else:
            shares.append(range(*ends))
    return shares


def _run_lengths(values: NDArray[np.intp]) -> tuple[int, ...]:
    edges = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]
    return tuple(stop - start for start, stop in pairwise(edges) if stop > start)


def _pick(where: list[Positions], dim: int, which: Positions) -> list[Positions]:
    return [pos.pick(each, which) if n == dim else each for n, each in enumerate(where)]
