"""From a selection to the chunks that it needs, shard by shard. Pure: it needs no store."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.indexing import positions as pos
from xr_backend.indexing.grid import Axis
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Group

_ENDLESS = Axis.regular(2**63 - 1)


class Run(NamedTuple):
    """Some chunks of one shard, along one group's axes, and what is wanted of them.

    Think of the chunks as laid end to end along the group's first axis.
    """

    axes: tuple[int, ...]
    cell: tuple[int, ...]  # the shard's, on each axis
    sizes: tuple[int, ...]  # a chunk's, on each axis
    chunks: tuple[Positions, ...]  # their numbers within the shard, on each axis
    inside: tuple[Positions, ...]  # the wanted points in the laid-out chunks, on each axis
    target: Positions  # where those go along the group's axis of the flat block

    @property
    def length(self) -> int:
        return len(self.chunks[0])

    @property
    def is_whole(self) -> bool:
        """Whether all of the chunks is wanted, in order, in one stretch of the flat block."""
        return (
            len(self.axes) == 1
            and pos.is_all(self.inside[0], self.length * self.sizes[0])
            and isinstance(self.target, range)
        )

    def cut(self, length: int) -> list[Run]:
        """The same, as runs of at most `length` chunks."""
        if self.length <= length:
            return [self]
        stretch, runs = length * self.sizes[0], []
        for number, which in pos.split(self.inside[0], Axis.regular(stretch)):
            first, *rest = (pos.pick(inside, which) for inside in self.inside)
            runs.append(
                self._replace(
                    chunks=tuple(c[number * length : (number + 1) * length] for c in self.chunks),
                    inside=(pos.shift(first, -number * stretch), *rest),
                    target=pos.pick(self.target, which),
                )
            )
        return runs


class Tile:
    """Chunks of one shard that are decoded together: the product of a run for each group.

    Decoded, they are a *stack* of shape `(count, *chunk_shape)`, in the product's order.
    """

    __slots__ = ("cell", "chunk_shape", "count", "is_whole", "layout", "runs", "target")

    def __init__(self, runs: tuple[Run, ...]) -> None:
        ndim = sum([len(run.axes) for run in runs])
        cell, shape, layout = [0] * ndim, [0] * ndim, [1] * ndim
        for run in runs:
            layout[run.axes[0]] = len(run.chunks[0])
            for n, axis in enumerate(run.axes):
                cell[axis], shape[axis] = run.cell[n], run.sizes[n]
        self.runs, self.cell, self.chunk_shape = runs, tuple(cell), tuple(shape)
        self.layout = tuple(layout)  # how many chunks lie along each axis
        self.count = math.prod(layout)
        self.is_whole = all(run.is_whole for run in runs)
        self.target = [run.target for run in runs]

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return self.count, *self.chunk_shape

    @property
    def items(self) -> int:
        """How many values its chunks hold, wanted or not."""
        return math.prod(self.stack_shape)

    def pick(self, table: NDArray[np.int64]) -> NDArray[np.int64]:
        """A row for each chunk of the stack, from a table that has one for each of the shard."""
        if len(self.runs) == len(self.layout):  # each group is one axis, so they are in order
            return pos.take(table, [run.chunks[0] for run in self.runs]).reshape(self.count, -1)
        return table.reshape(-1, table.shape[-1])[self.numbers(table.shape[:-1])]

    def numbers(self, counts: Sequence[int]) -> NDArray[np.intp]:
        """The stack's chunks, numbered in C order in a shard with `counts` chunks on each axis."""
        numbers = np.zeros((), np.intp)
        for run in self.runs:
            along = zip(run.axes, run.chunks, strict=True)
            offsets = sum(pos.as_array(c) * math.prod(counts[axis + 1 :]) for axis, c in along)
            numbers = np.add.outer(numbers, offsets)
        return numbers.reshape(-1)

    def cells(self) -> NDArray[np.intp]:
        """For an array without shards: a row for each chunk of the stack, its cell in the grid."""
        cells = np.empty((*(run.length for run in self.runs), len(self.cell)), np.intp)
        for n, run in enumerate(self.runs):
            later = (1,) * (len(self.runs) - n - 1)
            for axis, first, numbers in zip(run.axes, run.cell, run.chunks, strict=True):
                cells[..., axis] = pos.as_array(pos.shift(numbers, first)).reshape(-1, *later)
        return cells.reshape(self.count, len(self.cell))

    def object_cell(self, meta: ArrayMeta, number: int = 0) -> tuple[int, ...]:
        """The cell whose key names this chunk of the stack."""
        return self.cell if meta.sharding else tuple(self.cells()[number].tolist())

    def cut(self, most: int) -> list[Tile]:
        """The same, as tiles of at most `most` chunks.

        They are near cubes with sides that are powers of two, which are one stretch of a shard
        in Morton order and a few in C order.
        """
        if self.count <= most:
            return [self]
        sides = [1] * len(self.runs)
        for _ in range(most.bit_length()):
            for n in reversed(range(len(sides))):
                wider = min(2 * sides[n], self.runs[n].length)
                if math.prod(sides) // sides[n] * wider <= most:
                    sides[n] = wider
        pieces = [run.cut(side) for run, side in zip(self.runs, sides, strict=True)]
        return list(map(Tile, product(*pieces)))


class Plan:
    """One tile for each shard that the groups touch, made as they are asked for."""

    def __init__(self, groups: Sequence[Group], shards: Sequence[Axis], chunks: Sequence[Axis]):
        self._groups, self._shards, self._chunks = groups, shards, chunks

    @classmethod
    def of(cls, meta: ArrayMeta, groups: Sequence[Group]) -> Plan:
        plan = cls(groups, meta.shards, meta.chunks)
        return plan.as_one_shard() if meta.in_one_object else plan

    def as_one_shard(self) -> Plan:
        """For a regular grid: the plan with one tile, whose chunks are numbered in the array."""
        return Plan(self._groups, [_ENDLESS] * len(self._chunks), self._chunks)

    @cached_property
    def _runs(self) -> list[list[Run]]:
        grids = self._shards, self._chunks
        return [
            list((_axis_runs if len(group.axes) == 1 else _point_runs)(group, *grids))
            for group in self._groups
        ]

    def __len__(self) -> int:
        return math.prod(map(len, self._runs))

    def __iter__(self) -> Iterator[Tile]:
        return map(Tile, product(*self._runs))

    def spread(self, ways: int) -> Iterator[Tile]:
        """The tiles, taken in turn from so many stretches of the plan.

        Threads that take neighbouring shards fill the same huge pages of a fresh result, and the
        kernel clears such a page for each of them.
        """
        count = len(self)
        stretch = max(1, -(-count // max(1, ways)))
        for first in range(stretch):
            for number in range(first, count, stretch):
                runs = []
                for along in reversed(self._runs):
                    number, which = divmod(number, len(along))
                    runs.append(along[which])
                yield Tile(tuple(reversed(runs)))

    @property
    def chunk_count(self) -> int:
        return math.prod(sum(run.length for run in runs) for runs in self._runs)

    @property
    def wanted_items(self) -> int:
        return math.prod([group.length for group in self._groups])

    @cached_property
    def decoded_items(self) -> int:
        return math.prod(sum(r.length * math.prod(r.sizes) for r in runs) for runs in self._runs)


def _axis_runs(group: Group, shards: Sequence[Axis], chunks: Sequence[Axis]) -> Iterator[Run]:
    """A run for each shard along the group's one axis."""
    (axis,), (positions,) = group.axes, group.positions
    for cell, which in pos.split(positions, shards[axis]):
        start = shards[axis].start(cell)
        size = chunks[axis].size(chunks[axis].cell_of(start))
        wanted = pos.shift(pos.pick(positions, which), -start)
        touched = pos.touched(wanted, size)
        inside = pos.squeeze_out(wanted, touched, size)
        yield Run(group.axes, (cell,), (size,), (touched,), (inside,), which)


def _point_runs(group: Group, shards: Sequence[Axis], chunks: Sequence[Axis]) -> Iterator[Run]:
    """A run for each shard that holds some of the group's points."""
    grids = [shards[axis] for axis in group.axes]
    cells = map(Axis.cells_of, grids, map(pos.as_array, group.positions))
    for _, which in pos.group_by(pos.label_rows(list(cells))):
        wanted = [pos.pick(positions, which) for positions in group.positions]
        cell = tuple(grid.cell_of(int(p[0])) for grid, p in zip(grids, wanted, strict=True))
        starts = list(map(Axis.start, grids, cell))
        inner = [chunks[axis] for axis in group.axes]
        sizes = tuple(map(Axis.size, inner, map(Axis.cell_of, inner, starts)))
        local = [pos.shift(p, -start) for p, start in zip(wanted, starts, strict=True)]
        yield Run(group.axes, cell, sizes, *_lay_out(local, sizes), which)


def _lay_out(
    points: Sequence[Positions], sizes: Sequence[int]
) -> tuple[tuple[Positions, ...], tuple[Positions, ...]]:
    """The chunks that hold the points, and the points' places once those lie end to end."""
    owners, inside = zip(*map(np.divmod, map(pos.as_array, points), sizes), strict=True)
    _, first, rank = np.unique(pos.label_rows(owners), return_index=True, return_inverse=True)
    along = pos.compact(rank * sizes[0] + inside[0])
    return tuple(owner[first] for owner in owners), (along, *inside[1:])
