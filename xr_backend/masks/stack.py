"""Masks in memory: an array for each region, or one map of their numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing import positions as pos
from xr_backend.indexing.positions import Positions


@dataclass(frozen=True, eq=False)
class Masks:
    """`values` has an axis of regions, and then the reduced ones. If it is a map, the first has
    length 1, and it holds the place of each cell's region, or -1."""

    values: NDArray[Any]
    count: int
    is_map: bool = False
    weights: NDArray[Any] | None = None  # of each cell, with a first axis of length 1

    def __len__(self) -> int:
        return self.count

    def take(self, index: Sequence[Positions], order: Sequence[int] | None = None) -> Masks:
        """These cells, with just the axes in `order`. The others must have one position."""

        def taken(array: NDArray[Any]) -> NDArray[Any]:
            array = pos.take(array, [range(len(array)), *index])
            axes = [0, *(1 + axis for axis in (range(len(index)) if order is None else order))]
            array = array.transpose(*axes, *(n for n in range(array.ndim) if n not in axes))
            return array.reshape(array.shape[: len(axes)])

        weights = None if self.weights is None else taken(self.weights)
        return replace(self, values=taken(self.values), weights=weights)

    def boxes(self) -> Iterator[tuple[int, list[range], NDArray[Any]]]:
        """Each region that has a cell, a box that holds them all, and its weights in that."""
        for region, box in self._boxes_in_map() if self.is_map else self._boxes_in_stack():
            mask = pos.take(self.values[0 if self.is_map else region], box)
            mask = mask == region if self.is_map else mask
            if self.weights is not None:
                mask = mask * pos.take(self.weights[0], box)
            if mask.dtype.kind == "f" and not np.isfinite(mask).all():
                raise ValueError(
                    "masks holds NaN or an infinity. For 'outside', use masks.fillna(0)."
                )
            yield region, box, mask

    def _boxes_in_stack(self) -> Iterator[tuple[int, list[range]]]:
        for region, mask in enumerate(self.values):
            inside, box = mask if mask.dtype == bool else mask != 0, []
            for axis in range(mask.ndim):
                others = tuple(other for other in range(mask.ndim) if other != axis)
                if not (found := np.flatnonzero(inside.any(others))).size:
                    break
                box.append(range(found[0], found[-1] + 1))
                inside = inside[(slice(None),) * axis + (pos.as_index(box[-1]),)]
            else:
                yield region, box

    def _boxes_in_map(self) -> Iterator[tuple[int, list[range]]]:
        inside = self.values[0] >= 0
        regions, points = self.values[0][inside], np.nonzero(inside)
        starts = np.full((inside.ndim, self.count), inside.size)
        lasts = np.full_like(starts, -1)
        for axis, along in enumerate(points):
            np.minimum.at(starts[axis], regions, along)
            np.maximum.at(lasts[axis], regions, along)
        for region in np.flatnonzero(lasts[0] >= 0).tolist():
            yield region, [*map(range, starts[:, region], lasts[:, region] + 1)]
