"""Positions along one axis: a range where they are evenly spaced, and an array where not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing.grid import Axis

Positions: TypeAlias = range | NDArray[np.intp]


def compact(positions: NDArray[np.intp]) -> Positions:
    """The same positions, as a range if they can be one."""
    if not len(positions):
        return range(0)
    first, last = int(positions[0]), int(positions[-1])
    if len(positions) == 1:
        return range(first, first + 1)
    step = int(positions[1]) - first
    if step and last - first == step * (len(positions) - 1) and (np.diff(positions) == step).all():
        return range(first, last + step, step)
    return positions


def as_array(positions: Positions) -> NDArray[np.intp]:
    if isinstance(positions, range):
        return np.arange(len(positions), dtype=np.intp) * positions.step + positions.start
    return positions


def as_index(positions: Positions) -> slice | NDArray[np.intp]:
    """What picks these positions out of an array."""
    if not isinstance(positions, range):
        return positions
    if not positions:
        return slice(0, 0)
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


def is_all(positions: Positions, length: int) -> bool:
    """Whether these are all the positions of an axis, in order."""
    return isinstance(positions, range) and positions == range(length)


def pick(positions: Positions, which: Positions) -> Positions:
    """`positions[which]`."""
    if not isinstance(positions, range):
        return compact(positions[as_index(which)])
    if not isinstance(which, range):
        return which * positions.step + positions.start
    first = positions.start + which.start * positions.step
    step = positions.step * which.step if len(which) > 1 else 1
    return range(first, first + len(which) * step, step)


def shift(positions: Positions, by: int) -> Positions:
    if isinstance(positions, range):
        return range(positions.start + by, positions.stop + by, positions.step)
    return positions + by


def distinct(positions: Positions) -> Positions:
    """Each position once, in ascending order."""
    if isinstance(positions, range):
        return positions if positions.step > 0 else positions[::-1]
    return compact(np.unique(positions))


def count_below(ascending: Positions, edges: NDArray[np.intp]) -> NDArray[np.intp]:
    """How many of the positions lie below each edge."""
    if isinstance(ascending, range):
        return (-((ascending.start - edges) // ascending.step)).clip(0, len(ascending))
    return np.searchsorted(ascending, edges)


def split(positions: Positions, axis: Axis) -> Iterator[tuple[int, Positions]]:
    """Each cell that holds some of the positions, and which of them it holds."""
    if not isinstance(positions, range):
        yield from group_by(axis.cells_of(positions))
        return
    step, done = positions.step, 0
    while done < len(positions):
        position = positions[done]
        cell = axis.cell_of(position)
        edge = axis.start(cell) + (axis.size(cell) - 1 if step > 0 else 0)
        stop = min(len(positions), done + (edge - position) // step + 1)
        yield cell, range(done, stop)
        done = stop


def group_by(labels: NDArray[np.intp]) -> Iterator[tuple[int, Positions]]:
    """Each distinct label, in ascending order, and where it occurs."""
    if not len(labels):
        return
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(labels)]
    for start, stop in pairwise(edges):
        yield int(ordered[start]), compact(order[start:stop])


def label_rows(columns: Sequence[NDArray[np.intp]]) -> NDArray[np.intp]:
    """A number for each row, the same for equal rows, that sorts as the rows do."""
    labels = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        size = int(column.max(initial=0)) + 1
        if (int(labels.max(initial=0)) + 1) * size >= 2**62:
            labels, column = (np.unique(x, return_inverse=True)[1] for x in (labels, column))
            size = len(column)
        labels = labels * size + column
    return labels


def touched(positions: Positions, size: int) -> Positions:
    """The cells of this size that hold any of the positions, in ascending order."""
    if isinstance(positions, range) and abs(positions.step) <= size:
        low, high = sorted((positions[0], positions[-1]))
        return range(low // size, high // size + 1)
    return compact(np.unique(as_array(positions) // size))


def squeeze_out(positions: Positions, cells: Positions, size: int) -> Positions:
    """Where the positions are once all cells but these, which ascend, are cut out of the axis."""
    if isinstance(cells, range) and (cells.step == 1 or len(cells) == 1):
        return shift(positions, -cells[0] * size)
    cell, inside = np.divmod(as_array(positions), size)
    return compact(np.searchsorted(as_array(cells), cell) * size + inside)


def gives_view(index: Sequence[Positions]) -> bool:
    """Whether `take` copies nothing."""
    return all(isinstance(positions, range) for positions in index)


def take(block: Any, index: Sequence[Positions]) -> Any:
    """Outer indexing: these positions along each axis. A view, if all are ranges."""
    block = block[(*[as_index(p) if isinstance(p, range) else slice(None) for p in index], ...)]
    for axis, positions in enumerate(index):
        if not isinstance(positions, range):
            block = block[(slice(None),) * axis + (positions,)]
    return block


def put(block: Any, index: Sequence[Positions], values: Any) -> None:
    """Outer assignment, the inverse of `take`."""
    if sum(not isinstance(positions, range) for positions in index) > 1:
        block[np.ix_(*map(as_array, index))] = values
    else:
        block[(*map(as_index, index), ...)] = values
