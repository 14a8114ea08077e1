"""Which reads serve a selection, one group of axes at a time.

A read is one *segment* of each group, and is named by them. Segments end on the edges of stored
chunks, so selections that touch the same chunks arrive at the same reads, and Dask runs each once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xr_backend.graph.names import digest
from xr_backend.indexing import positions as pos
from xr_backend.indexing.grid import Axis
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Group

_MOST_SHARED = 64  # reads of single chunks in one cell; beyond it, tasks cost more than they save


@dataclass(frozen=True)
class Spans:
    """A segment of one axis: stretches of whole chunks within one cell of the block grid."""

    axes: tuple[int]
    spans: tuple[range, ...]
    cell: int | None = None  # if it is all of that cell

    def __reduce__(self) -> tuple[Any, ...]:
        return Spans, (self.axes, self.spans, self.cell)

    @cached_property
    def length(self) -> int:
        return sum(map(len, self.spans))

    @cached_property
    def name(self) -> str:
        return repr(self.spans) if len(self.spans) == 1 else digest(repr(self.spans))

    @cached_property
    def positions(self) -> tuple[Positions]:
        if len(self.spans) == 1:
            return (self.spans[0],)
        return (pos.compact(np.concatenate([pos.as_array(span) for span in self.spans])),)

    def find(self, positions: Positions) -> Positions:
        """Where these positions of the axis are in the segment."""
        if len(self.spans) == 1:
            return pos.shift(positions, -self.spans[0].start)
        return pos.compact(pos.count_below(self.positions[0], pos.as_array(positions)))


class Points(NamedTuple):
    """A segment of axes that are indexed together: just the wanted points."""

    axes: tuple[int, ...]
    positions: tuple[Positions, ...]
    name: str
    cell: None = None

    @property
    def length(self) -> int:
        return len(self.positions[0])


Segment: TypeAlias = Spans | Points


class Piece(NamedTuple):
    """The points `which`, of those asked for, are at `inside` in this segment."""

    segment: Segment
    which: Positions
    inside: Positions


class AxisSegments:
    """The segments along one axis of `length`, which is cut into `cells` and, finer, `chunks`.

    They are drawn around `reach`, the ascending positions of the selection or of one that holds
    little more; so `x[1:]` and `x[:-1]` use the reads of `x`. With `shared`, a chunk that is only
    partly reached is a segment by itself, for the neighbouring selection that wants the rest.
    """

    def __init__(
        self, group: Group, reach: Positions, length: int, cells: Axis, chunks: Axis, shared: bool
    ) -> None:
        (self._axis,), (self._positions,) = group.axes, group.positions
        self._wanted, self._reach, self._shared = pos.distinct(self._positions), reach, shared
        self._length, self._cells, self._chunks = length, cells, chunks
        self._known: dict[int, list[Spans]] = {}

    def locate(self, points: Positions) -> Iterator[Piece]:
        """The pieces that hold these points of the group."""
        positions = pos.pick(self._positions, points)
        for cell, which in pos.split(positions, self._cells):
            if cell not in self._known:
                self._known[cell] = self._segments(cell)
            segments, here = self._known[cell], pos.pick(positions, which)
            if len(segments) == 1:
                yield Piece(segments[0], which, segments[0].find(here))
                continue
            spans = sorted((s.start, n) for n, each in enumerate(segments) for s in each.spans)
            starts, owners = np.array(spans).T
            labels = owners[np.searchsorted(starts, pos.as_array(here), "right") - 1]
            for n, some in pos.group_by(labels):
                yield Piece(
                    segments[n], pos.pick(which, some), segments[n].find(pos.pick(here, some))
                )

    def _segments(self, cell: int) -> list[Spans]:
        start = self._cells.start(cell)
        stop = min(start + self._cells.size(cell), self._length)
        whole = Spans((self._axis,), (range(start, stop),), cell)
        if pos.is_all(self._wanted, self._length):
            return [whole]
        numbers = range(self._chunks.cell_of(start), self._chunks.cell_of(stop - 1) + 1)
        if self._chunks.is_regular:
            edges = np.append(pos.as_array(numbers) * self._chunks.sizes[0], stop)
        else:
            edges = np.array([*map(self._chunks.start, numbers), stop])
        reached = np.diff(pos.count_below(self._reach, edges))
        touched = np.diff(pos.count_below(self._wanted, edges)) > 0

        alone = np.flatnonzero((reached > 0) & (reached < np.diff(edges)) & self._shared)
        if len(alone) > _MOST_SHARED:
            alone = alone[:0]
        rest = reached > 0
        rest[alone] = False
        if 2 * (rest & touched).sum() <= rest.sum():
            rest &= touched
        segments: list[tuple[range, ...]]
        segments = [(range(*edges[n : n + 2].tolist()),) for n in alone[touched[alone]]]
        if rest.any():
            segments.append(_stretches(edges, rest))
        return [whole if each == whole.spans else Spans((self._axis,), each) for each in segments]


def _stretches(edges: NDArray[np.intp], chosen: NDArray[np.bool_]) -> tuple[range, ...]:
    turns = edges[np.diff(chosen, prepend=False, append=False)].tolist()
    return tuple(map(range, turns[::2], turns[1::2]))


class PointSegments:
    """The segments of a group of axes. Each holds the points of as many cells as it can without
    decoding more chunks than one cell has."""

    def __init__(self, group: Group, cells: Sequence[Axis], chunks: Sequence[Axis]) -> None:
        columns = [pos.as_array(positions) for positions in group.positions]
        cell_of, chunk_of = (
            pos.label_rows(
                [grid[axis].cells_of(c) for axis, c in zip(group.axes, columns, strict=True)]
            )
            for grid in (cells, chunks)
        )
        one_per_chunk = np.unique(chunk_of, return_index=True)[1]
        used, loads = np.unique(cell_of[one_per_chunk], return_counts=True)
        room = math.prod(-(-max(cells[a].sizes) // max(chunks[a].sizes)) for a in group.axes)

        self._owners = _pack(loads.tolist(), room)[np.searchsorted(used, cell_of)]
        self._places = np.empty_like(self._owners)
        self._segments = []
        for _, which in pos.group_by(self._owners):
            self._places[pos.as_index(which)] = np.arange(len(which))
            points = tuple(column[pos.as_index(which)] for column in columns)
            self._segments.append(Points(group.axes, points, digest(group.axes, points)))

    def locate(self, points: Positions) -> Iterator[Piece]:
        """The pieces that hold these points of the group."""
        for n, which in pos.group_by(self._owners[pos.as_index(points)]):
            yield Piece(self._segments[n], which, pos.pick(self._places, pos.pick(points, which)))


def _pack(loads: list[int], room: int) -> NDArray[np.intp]:
    """A bin for each load, filling one bin after another."""
    bins, number, used = [], 0, 0
    for load in loads:
        if used and used + load > room:
            number, used = number + 1, 0
        used += load
        bins.append(number)
    return np.array(bins, np.intp)
