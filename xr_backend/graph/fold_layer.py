"""The layer of a reduction, which makes its tasks when they are asked for."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import GraphNode, Task, TaskRef
from dask.typing import Key
from dask.utils import cached_cumsum
from numpy.typing import NDArray

from xr_backend.graph.chunks import BATCH_BYTES, Chunks
from xr_backend.graph.fold_tasks import Conclusion, Folding, Merge
from xr_backend.graph.layer import LazyLayer, ViewLayer
from xr_backend.graph.names import digest
from xr_backend.indexing import positions as pos

_LEAST_FOLDED = 8  # the values that a task folds into each total, which takes 16 bytes or more
_FAN_IN = range(4, 33)


class Blocks(NamedTuple):
    name: str
    chunks: Chunks

    def ref(self, index: tuple[int, ...]) -> TaskRef:
        """The block that broadcasts to the one with this index."""
        pairs = zip(index, self.chunks, strict=True)
        return TaskRef((self.name, *(n if len(sizes) > 1 else 0 for n, sizes in pairs)))


@dataclass(frozen=True, eq=False)
class Reduction:
    """The totals of an array. Its `folding` has the groups of all positions, if any."""

    values: Blocks
    weights: Blocks | None
    folding: Folding

    @cached_property
    def token(self) -> str:
        folding = self.folding
        weights = self.weights and self.weights.name
        return digest(self.values.name, weights, repr(folding.fold), folding.axes, folding.groups)

    @property
    def kept(self) -> list[int]:
        return [axis for axis in range(len(self.values.chunks)) if axis not in self.folding.axes]


class _Totals(NamedTuple):
    task: Task
    groups: NDArray[np.intp] | None  # that it has, ascending


class FoldLayer(LazyLayer):
    """Results of the same totals, as a sum and a count are, share the tasks that fold.

    It holds the tasks of a `view` itself, so that culling finds whether anything else uses them.
    """

    def __init__(
        self,
        reduction: Reduction,
        conclusion: Conclusion,
        group_sizes: tuple[int, ...] | None,
        view: ViewLayer | None,
        annotations: Mapping[str, Any] | None,
    ) -> None:
        chunks = tuple(reduction.values.chunks[axis] for axis in reduction.kept)
        name = f"{conclusion.statistic}-{digest(reduction.token, repr(conclusion), group_sizes)}"
        super().__init__(name, (*chunks, group_sizes) if group_sizes else chunks, annotations)
        self.reduction, self.conclusion, self.view = reduction, conclusion, view
        self.late = view is not None and view.late
        self._grouped = group_sizes is not None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_runs"}

    def blocks(self, key: Any) -> Iterator[Key]:
        """Those of the values that an output needs."""
        for number in self._needed(key):
            yield from (self.reduction.values.ref(at).key for at in self._indexes(key, number))

    def tasks(self, outputs: Iterable[Any]) -> dict[Key, GraphNode]:
        tasks: dict[Key, GraphNode] = {}
        blocks: dict[Key, None] = {}
        for key in outputs:
            level = [self._folded(key, number) for number in self._needed(key)]
            blocks |= dict.fromkeys(self.blocks(key))
            while True:
                tasks |= {each.task.key: each.task for each in level}
                if len(level) <= (most := self._fan_in):
                    break
                level = [
                    self._merged((f"merge-{self.name}", *key[1:], len(level), n), key, some)
                    for n in range(0, len(level), most)
                    if (some := level[n : n + most])
                ]
            last, axes = self._merged(None, key, level).task, self.reduction.folding.axes
            tasks[key] = Task(key, self.conclusion, last, axes, self._grouped)
        return tasks | self.view.tasks(blocks) if self.view is not None else tasks

    @cached_property
    def _runs(self) -> list[tuple[list[tuple[int, ...]], Folding, Any]]:
        """For each task along the reduced axes: its blocks there, its folding, and its groups."""
        folding, chunks = self.reduction.folding, self.reduction.values.chunks
        indexes = list(product(*(range(len(chunks[axis])) for axis in folding.axes)))
        if folding.groups is None:
            step = -(-_LEAST_FOLDED // math.prod(max(chunks[axis]) for axis in folding.axes))
            return [(indexes[n : n + step], folding, None) for n in range(0, len(indexes), step)]
        runs: list[Any] = []
        for index, labels in zip(
            indexes, np.split(folding.groups, np.cumsum(chunks[-1])), strict=False
        ):
            found = np.unique(labels[labels >= 0])
            own = np.where(labels < 0, -1, found.searchsorted(labels))
            runs.append(([index], replace(folding, groups=own), found))
        return runs

    @cached_property
    def _fan_in(self) -> int:
        size = 8 * self.reduction.folding.fold.planes * math.prod(map(max, self.chunks))
        return min(max(BATCH_BYTES // size, _FAN_IN[0]), _FAN_IN[-1])

    @cached_property
    def _holders(self) -> dict[int, list[int]]:
        """For each block of groups, the runs that hold some of them."""
        holders: dict[int, list[int]] = {}
        stops = np.cumsum(self.chunks[-1])
        for number, (_, _, groups) in enumerate(self._runs):
            for block in np.unique(stops.searchsorted(groups, "right")).tolist():
                holders.setdefault(block, []).append(number)
        return holders

    def _needed(self, key: Any) -> Iterable[int]:
        """Groups that are all empty take a run anyway, which tells where their totals live."""
        return self._holders.get(key[-1], [0]) if self._grouped else range(len(self._runs))

    def _indexes(self, key: Any, number: int) -> Iterator[tuple[int, ...]]:
        reduction = self.reduction
        for along in self._runs[number][0]:
            places = dict(zip(reduction.kept, key[1:], strict=False))
            places |= zip(reduction.folding.axes, along, strict=True)
            yield tuple(places[axis] for axis in range(len(places)))

    def _folded(self, key: Any, number: int) -> _Totals:
        reduction, (_, folding, groups) = self.reduction, self._runs[number]
        arrays = [each for each in (reduction.values, reduction.weights) if each]
        refs = [array.ref(index) for index in self._indexes(key, number) for array in arrays]
        own = (f"fold-{reduction.token}", *key[1 : 1 + len(reduction.kept)], number)
        return _Totals(Task(own, folding, *refs), groups)

    def _merged(self, own: Any, key: Any, parts: list[_Totals]) -> _Totals:
        """With no key of its `own` it is the last, and has all the groups of the output `key`."""
        fold, refs = self.reduction.folding.fold, [each.task.ref() for each in parts]
        if not self._grouped:
            return _Totals(Task(own, Merge(fold), *refs), None)
        start, stop = cached_cumsum(self.chunks[-1], initial_zero=True)[key[-1] : key[-1] + 2]
        held: list[Any] = [each.groups for each in parts]
        taken = [range(*each.searchsorted([start, stop]).tolist()) for each in held]
        wanted = [each[pos.as_index(some)] for each, some in zip(held, taken, strict=True)]
        groups = np.arange(start, stop) if own is None else np.unique(np.concatenate(wanted))
        places = (pos.compact(groups.searchsorted(each)) for each in wanted)
        merge = Merge(fold, len(groups), tuple(zip(places, taken, strict=True)))
        return _Totals(Task(own, merge, *refs), groups)
