"""The passes that take values from one grid to another within a budget. Pure arithmetic.

A pass reads blocks, and writes them. The first pass's blocks are whole cells of the source, and
the last's whole cells of the target. Between two passes, values are kept as *pieces*: what a block
of the one has in common with a block of the next.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Edges = NDArray[np.intp]
Grid = tuple[Edges, ...]
"""For each axis the edges of its cells, from 0 to the axis's length."""

MOST_REREAD = 2.0
_MOST_PASSES = 5


def plan(source: Grid, target: Grid, items: int, piece: int, enough: int) -> list[Grid]:
    """Each pass's blocks, of at most `items` values unless they are one cell.

    A piece should have `piece` values. Blocks grow past `enough` only to read less.
    """
    last = _blocks(target, source, items, enough)
    if reread(last, source) <= MOST_REREAD:
        return [last]
    first = _blocks(source, last, items, enough)
    piece = min(piece, items // 16)
    for count in range(2, _MOST_PASSES + 1):
        grids = [
            first,
            *(_between(first, last, n / (count - 1)) for n in range(1, count - 1)),
            last,
        ]
        if min(map(_piece, grids, grids[1:])) >= piece:
            break
    return grids


def reread(blocks: Grid, cells: Grid) -> float:
    """How often a value is read, on average, if each block reads the cells that it meets."""
    return math.prod(map(_reread, blocks, cells))


def largest(grid: Grid) -> int:
    return math.prod(map(_side, grid))


def regular(length: int, size: int) -> Edges:
    return np.append(np.arange(0, length, size), length)


def from_sizes(sizes: Sequence[int]) -> Edges:
    return np.unique(np.cumsum([0, *sizes]))


def snapped(blocks: Grid, cells: Grid) -> Grid:
    """The blocks, with each edge moved down to that of a cell."""
    return tuple(
        np.unique(edges[np.searchsorted(edges, ours, "right") - 1])
        for ours, edges in zip(blocks, cells, strict=True)
    )


def _blocks(cells: Grid, other: Grid, items: int, enough: int) -> Grid:
    """Whole `cells`, gathered so as to cut those of the `other` grid little."""
    counts = [1] * len(cells)

    def gathered(axis: int) -> Edges:
        return np.append(cells[axis][: -1 : counts[axis]], cells[axis][-1])

    def grow(axis: int, limit: int) -> bool:
        across = math.prod(_side(gathered(n)) for n in range(len(cells)) if n != axis)
        before, most = counts[axis], len(cells[axis]) - 1
        fitting = (
            most if across * cells[axis][-1] <= limit else limit // (across * _side(cells[axis]))
        )
        counts[axis] = max(before, min(2 * before, most, fitting))
        return counts[axis] > before

    growing = set(range(len(cells)))
    while growing:
        waste, axis = max((_reread(gathered(n), other[n]), n) for n in growing)
        if waste < 1.05 or not grow(axis, items):
            growing.remove(axis)
    for axis in reversed(range(len(cells))):
        while grow(axis, min(items, enough)):
            pass
    return tuple(map(gathered, range(len(cells))))


def _between(first: Grid, last: Grid, share: float) -> Grid:
    """Blocks no larger than the larger of the two, whose sides lie between theirs."""
    sides = (_side(a) ** (1 - share) * _side(b) ** share for a, b in zip(first, last, strict=True))
    return tuple(
        regular(edges[-1], max(1, int(side + 1e-6)))
        for edges, side in zip(first, sides, strict=True)
    )


def _piece(first: Grid, second: Grid) -> int:
    return math.prod(min(_side(a), _side(b)) for a, b in zip(first, second, strict=True))


def _reread(blocks: Edges, cells: Edges) -> float:
    starts = cells[np.searchsorted(cells, blocks[:-1], "right") - 1]
    stops = cells[np.searchsorted(cells, blocks[1:], "left")]
    return float((stops - starts).sum() / blocks[-1])


def _side(edges: Edges) -> int:
    return int(np.diff(edges).max())
