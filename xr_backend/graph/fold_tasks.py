"""The tasks of a reduction: fold blocks into totals, merge those, and conclude.

A task's totals have the shape `(planes, groups, *block)`, with length 1 along the reduced axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing import positions as pos
from xr_backend.indexing.positions import Positions
from xr_backend.memory.cuda import device_of, is_on_device
from xr_backend.memory.cuda_prototype import CuPyPrototype
from xr_backend.read.transform import Transform
from xr_backend.reduce.blocks import add
from xr_backend.reduce.extremes import Extreme
from xr_backend.reduce.fold import Fold, Job, Terms


@dataclass(frozen=True, eq=False)
class Folding:
    """Given blocks, each followed by its weights if there are any, gives their totals."""

    fold: Fold | Extreme
    axes: tuple[int, ...]
    weighted: bool
    compiled: bool
    groups: NDArray[np.intp] | None = None  # along the last axis; negative for none
    waits: bool = False  # whether its weights come from a fold, perhaps of the same block

    def __call__(self, *arrays: Any) -> Any:
        blocks = arrays[:: 1 + self.weighted]
        with device_of(blocks[0]):
            totals = self.start(blocks[0].shape, blocks[0])
            for n, block in enumerate(blocks):
                weights = arrays[2 * n + 1] if self.weighted else None
                box = [*map(range, block.shape)]
                self.add(totals, block, Transform.identity(block.dtype), weights, box)
        return totals

    def start(self, shape: Sequence[int], like: Any) -> Any:
        count = 1 if self.groups is None else int(self.groups.max()) + 1
        kept = (1 if axis in self.axes else length for axis, length in enumerate(shape))
        return self.fold.start((count, *kept), like)

    def add(
        self, totals: Any, values: Any, transform: Transform, weights: Any, box: Sequence[Positions]
    ) -> None:
        """The values lie in this box of their block."""
        if isinstance(self.fold, Extreme):
            return self.fold.add(_within(totals, box)[:, 0], values, transform)
        if weights is not None:
            weights = _beside(values, _within(weights, box))
        job = Job(self.fold, _within(totals, box), values, transform, weights)
        if self.groups is None:
            job = job._replace(totals=job.totals[:, 0])
        else:
            job = job._replace(
                totals=np.moveaxis(job.totals[..., 0], 1, -1),
                values=values[..., None, :],
                terms=Terms.of_groups(self.groups[pos.as_index(box[-1])]),
            )
        add(job, compiled=self.compiled)


def _within(array: Any, box: Sequence[Positions]) -> Any:
    """The box of an array whose last axes broadcast to a block."""
    pairs = zip(array.shape[-len(box) :], box, strict=True)
    return array[(..., *(pos.as_index(some) if n > 1 else slice(None) for n, some in pairs))]


def _beside(values: Any, weights: Any) -> Any:
    if is_on_device(values) and not is_on_device(weights):
        return CuPyPrototype(values.device.id).from_host(np.asarray(weights, float))
    return weights.astype(float, copy=False) if is_on_device(values) else np.asarray(weights, float)


@dataclass(frozen=True, eq=False)
class Merge:
    """Given totals, merges them. With groups, each brings those `from` some `to` their places."""

    fold: Fold | Extreme
    groups: int = 1
    moves: tuple[tuple[Positions, Positions], ...] | None = None  # for each: (to, from)

    def __call__(self, first: Any, *others: Any) -> Any:
        with device_of(first):
            if self.moves is None:
                return self.fold.merged(first, *others)
            totals = self.fold.start((self.groups, *first.shape[2:]), first)
            for more, (to, start) in zip((first, *others), self.moves, strict=True):
                some = totals[:, pos.as_index(to)]
                self.fold.merge(some, more[:, pos.as_index(start)])
                if not isinstance(to, range):
                    totals[:, to] = some
            return totals


Statistic = Literal["count", "share", "sum", "mean", "extreme", "var", "std"]


@dataclass(frozen=True)
class Conclusion:
    """Given totals, gives a block of the result, with any groups along its last axis."""

    statistic: Statistic
    dtype: np.dtype
    ddof: float = 0
    fewest: int = 0  # the values that must count, or the result is NaN
    whole: int = 1  # what a share is of

    def __call__(self, totals: Any, axes: tuple[int, ...], grouped: bool) -> Any:
        with device_of(totals), np.errstate(all="ignore"):
            result = self._of(totals)
            if self.fewest:
                result = np.where(totals[0] < self.fewest, np.nan, result)
            result = result.astype(self.dtype).squeeze(tuple(axis + 1 for axis in axes))
            return np.moveaxis(result, 0, -1) if grouped else result[0]

    def _of(self, totals: Any) -> Any:
        match self.statistic:
            case "count":
                return totals[0]
            case "share":
                return totals[0] / self.whole
            case "sum" | "extreme":
                return totals[-1]
            case "mean":
                return totals[1] / totals[0]
        freedom = totals[0] - self.ddof
        variance = totals[3] / np.where(freedom < 0, np.nan, freedom)
        return variance if self.statistic == "var" else np.sqrt(variance)
