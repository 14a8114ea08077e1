"""How one axis is cut into chunks or shards."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Axis:
    """Cells along an axis, as runs of equal size. The last run goes on for ever."""

    sizes: tuple[int, ...]  # of the cells in each run
    first_cells: tuple[int, ...] = (0,)
    first_positions: tuple[int, ...] = (0,)

    @classmethod
    def regular(cls, size: int) -> Axis:
        return cls((size,))

    @classmethod
    def from_runs(cls, runs: Iterable[tuple[int, int]]) -> Axis:
        """An axis from (size, count) pairs, which are never expanded. Empty cells are left out."""
        sizes, cells, positions = [], [0], [0]
        for size, same in groupby((run for run in runs if all(run)), key=lambda run: run[0]):
            count = sum(count for _, count in same)
            sizes.append(size)
            cells.append(cells[-1] + count)
            positions.append(positions[-1] + size * count)
        if not sizes:
            return cls.regular(1)
        return cls(tuple(sizes), tuple(cells[:-1]), tuple(positions[:-1]))

    @classmethod
    def from_sizes(cls, sizes: Iterable[int]) -> Axis:
        return cls.from_runs((size, len(list(same))) for size, same in groupby(sizes))

    @property
    def is_regular(self) -> bool:
        return len(self.sizes) == 1

    def cell_of(self, position: int) -> int:
        run = bisect_right(self.first_positions, position) - 1
        return self.first_cells[run] + (position - self.first_positions[run]) // self.sizes[run]

    def cells_of(self, positions: NDArray[np.intp]) -> NDArray[np.intp]:
        if self.is_regular:
            return positions // self.sizes[0]
        run = np.searchsorted(self.first_positions, positions, "right") - 1
        offsets = positions - np.take(self.first_positions, run)
        return np.take(self.first_cells, run) + offsets // np.take(self.sizes, run)

    def start(self, cell: int) -> int:
        run = bisect_right(self.first_cells, cell) - 1
        return self.first_positions[run] + (cell - self.first_cells[run]) * self.sizes[run]

    def size(self, cell: int) -> int:
        """The cell's stored size, which may pass the array's end."""
        return self.sizes[bisect_right(self.first_cells, cell) - 1]

    def count(self, length: int) -> int:
        """How many cells an axis of this length has."""
        return self.cell_of(length - 1) + 1 if length else 0


def largest_divisor(number: int, most: int) -> int:
    """The longest cell, of at most `most`, that cuts this length evenly."""
    small = [n for n in range(1, math.isqrt(number) + 1) if not number % n]
    return max(n for n in (*small, *(number // n for n in small)) if n <= most)
