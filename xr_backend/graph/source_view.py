"""A selection of one source, and the reads that its blocks are made from."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from xr_backend.codecs.sharding import WholeShard
from xr_backend.graph.chunks import (
    MOST_HELD,
    are_cells,
    axis_of,
    block_limit,
    preferred_blocks,
    snap,
)
from xr_backend.graph.names import digest, read_name
from xr_backend.graph.segments import AxisSegments, Piece, PointSegments, Segment
from xr_backend.graph.tasks import Gather
from xr_backend.indexing import positions as pos
from xr_backend.indexing.grid import Axis
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Selection
from xr_backend.memory.prototype import Prototype
from xr_backend.read.source import Source

Reads: TypeAlias = dict[Key, tuple[Source, tuple[Segment, ...]]]
Cuts: TypeAlias = dict[Key, Task]
NewChunks: TypeAlias = Sequence[tuple[int, ...] | None]

_BROAD = 3 / 4  # a selection that keeps more than this of an axis uses its parent's reads


class Cached:
    def __reduce__(self: Any) -> tuple[Any, ...]:
        """What was worked out is left behind."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))


@dataclass(frozen=True, eq=False)
class SourceView(Cached):
    """A selection of one source. See `AxisSegments` for `reach` and `shared_axis`."""

    source: Source
    selection: Selection
    cells: tuple[Axis, ...]  # the grid that no read crosses, on the edges of stored chunks
    reach: tuple[Positions, ...]
    shared_axis: int | None = None  # the last that was narrowed, as by groupby or resample

    @classmethod
    def whole(cls, source: Source, chunks: Sequence[tuple[int, ...]]) -> SourceView:
        cells = tuple(map(snap, chunks, source.array.meta.chunks))
        return cls(source, Selection.whole(source.shape), cells, tuple(map(range, source.shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.selection.shape

    @cached_property
    def token(self) -> str:
        selection = self.shape, self.selection.indexes
        return digest(self.cell_name, selection, self.reach, self.shared_axis)

    @cached_property
    def cell_name(self) -> str:
        """The name of the tasks that read a whole cell."""
        return self._name(repr(self.cells))

    def has_blocks(self, chunks: Sequence[tuple[int, ...]]) -> bool:
        """Whether blocks of these sizes are the source's whole cells."""
        return self.selection.is_whole(self.source.shape) and all(
            map(are_cells, chunks, self.cells)
        )

    def suits(self, chunks: NewChunks) -> bool:
        """Whether no read is both too large for a block and much larger than one of these."""
        read = 1
        for index, cells, stored, length in zip(
            self.selection.indexes,
            self.cells,
            self.source.array.meta.chunks,
            self.source.shape,
            strict=True,
        ):
            read *= min(length, max((cells if index.dims else stored).sizes))
        if read * self.source.dtype.itemsize <= block_limit():
            return True
        return read <= 2 * math.prod(max(axis_of(sizes).sizes) for sizes in chunks if sizes)

    def source_views(self) -> Iterator[SourceView]:
        yield self

    def select(self, second: Selection) -> SourceView:
        if not second.size:
            return replace(self, selection=Selection(second.shape, ()))
        selection = self.selection.then(second)
        reach, narrowed = list(self.reach), []
        for axis, index in enumerate(selection.indexes):
            wanted = pos.distinct(index.positions)
            if len(wanted) <= _BROAD * len(reach[axis]):
                reach[axis] = wanted
                narrowed += [axis] if index.dims else []
        shared_axis = narrowed[0] if narrowed else self.shared_axis
        cells = self._bounded_cells() if 2 * second.size <= self.selection.size else self.cells
        return SourceView(self.source, selection, cells, tuple(reach), shared_axis)

    def _bounded_cells(self) -> tuple[Axis, ...]:
        """A small part of a huge block, as of `chunks={"time": -1}`, is read shard by shard."""
        meta, itemsize = self.source.array.meta, self.source.dtype.itemsize
        sizes = (min(max(cells.sizes), n) for cells, n in zip(self.cells, meta.shape, strict=True))
        if itemsize * math.prod(sizes) <= MOST_HELD * block_limit():
            return self.cells
        preferred = (
            Axis.regular(size) if isinstance(size, int) else Axis.from_sizes(size)
            for size in preferred_blocks(meta, itemsize)
        )
        return tuple(map(_finer, self.cells, preferred))

    def rechunk(self, chunks: NewChunks) -> SourceView:
        """With cells that follow the new chunks, so that blocks are read and not shuffled.

        Only an axis that is wholly selected can follow. If another cannot, or the stored chunks are
        too wide for the blocks, none may grow, or a read could be far larger than any block.
        """
        indexes, stored = self.selection.indexes, self.source.array.meta.chunks
        new = {
            axis: snap(sizes, stored[axis])
            for axis, index in enumerate(indexes)
            if pos.is_all(index.positions, self.source.shape[axis])
            and index.dims
            and (sizes := chunks[index.dims[0]])
        }
        cells = tuple(new.get(axis, old) for axis, old in enumerate(self.cells))
        if None not in chunks and len(new) == sum(bool(index.dims) for index in indexes):
            grown = replace(self, cells=cells)
            if not self.selection.size or grown.suits(chunks):
                return grown
        return replace(self, cells=tuple(map(_finer, cells, self.cells)))

    def with_prototype(self, prototype: Prototype) -> SourceView:
        return replace(self, source=self.source.with_prototype(prototype))

    def block(self, box: Sequence[Positions], reads: Reads, cuts: Cuts | None) -> Task | TaskRef:
        """What computes these positions along each dim, after adding what it needs to `reads`.

        With `cuts`, it takes its part of each read from a task that is added there.
        """
        points = [self._points(group.dims, box) for group in self.selection.groups]
        found = [list(each.locate(p)) for each, p in zip(self._segments, points, strict=True)]
        refs = []
        for pieces in product(*found):
            segments = tuple(piece.segment for piece in pieces)
            key = self._key(segments)
            reads[key] = self.source, segments
            refs.append(TaskRef(key if cuts is None else self._cut(key, pieces, cuts)))

        shape, dims = tuple(map(len, box)), self.selection.flat_dims
        if (
            cuts is None
            and len(refs) == 1
            and dims == tuple(range(len(shape)))
            and shape == tuple(len(piece.which) for (piece,) in found)
            and all(pos.is_all(piece.inside, piece.segment.length) for (piece,) in found)
        ):
            return refs[0]
        moves = tuple(
            tuple((p.which, p.inside if cuts is None else range(len(p.which))) for p in each)
            for each in found
        )
        stored = tuple(
            tuple(pos.pick(positions, which) for positions in group.positions)
            for group, which in zip(self.selection.groups, points, strict=True)
        )
        return Task(None, Gather(self.source.prototype, shape, dims, moves, stored), *refs)

    def _cut(self, read: Key, pieces: Sequence[Piece], cuts: Cuts) -> Key:
        """The key of a task that takes these pieces out of a read."""
        shape = tuple(len(piece.which) for piece in pieces)
        moves = tuple(((range(len(piece.which)), piece.inside),) for piece in pieces)
        stored = tuple(tuple(pos.pick(p, at) for p in s.positions) for s, _, at in pieces)
        gather = Gather(self.source.prototype, shape, tuple(range(len(shape))), moves, stored)
        key = f"cut-{digest(read, moves)}"
        cuts[key] = Task(key, gather, TaskRef(read))
        return key

    @cached_property
    def _segments(self) -> list[AxisSegments | PointSegments]:
        shape, chunks = self.source.shape, self.source.array.meta.chunks
        # Where an absent chunk is reported, a read must not widen to one that was not selected.
        strict = self.source.array.options.missing_chunks in ("warn", "raise")
        nested = isinstance(self.source.array.meta.chain.serializer, WholeShard)
        groups: list[AxisSegments | PointSegments] = []
        for group in self.selection.groups:
            a, *others = group.axes
            if others:
                groups.append(PointSegments(group, self.cells, chunks))
            else:
                reach = pos.distinct(group.positions[0]) if strict else self.reach[a]
                steps = Axis.regular(1) if strict and nested else chunks[a]
                shared = a == self.shared_axis
                groups.append(AxisSegments(group, reach, shape[a], self.cells[a], steps, shared))
        return groups

    def _points(self, dims: tuple[int, ...], box: Sequence[Positions]) -> Positions:
        """The points of a group over `dims` that lie in the box."""
        if len(dims) <= 1:
            return box[dims[0]] if dims else range(1)
        mesh = np.ix_(*(pos.as_array(box[dim]) for dim in dims))
        return pos.compact(np.ravel_multi_index(mesh, [self.shape[dim] for dim in dims]).ravel())

    def _key(self, segments: tuple[Segment, ...]) -> Key:
        cell = [segment.cell for segment in segments if segment.cell is not None]
        if len(cell) == len(segments):
            return (self.cell_name, *cell)
        return self._name(*(segment.name for segment in segments))

    def _name(self, *what: Any) -> str:
        return read_name(self.source.array.path, self.source.token, *what)


def _finer(first: Axis, second: Axis) -> Axis:
    return first if max(first.sizes) <= max(second.sizes) else second
