"""Working out from a graph what it reads."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task

from xr_backend.compat.dask_graphs import values_needed
from xr_backend.compat.dask_tasks import needed_tasks
from xr_backend.graph.layer import ViewLayer, source_key
from xr_backend.graph.tasks import Read, ReadTask
from xr_backend.indexing.selection import Selection
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source


class Reducer(ABC):
    """A task's function that reads a source, its first argument, without making a block of it."""

    @abstractmethod
    def cost(self, source: Source, *others: Any) -> tuple[Plan, int]:
        """What a call with these arguments reads, and how many of those values it uses."""


@dataclass
class Use:
    """What is asked of one source. Sizes are numbers of values."""

    source: Source
    shards: set[tuple[int, ...]] = field(default_factory=set)
    chunks: int = 0
    decoded: int = 0
    selected: int = 0  # in the blocks that are made of those chunks
    wanted: int = 0  # of those, what is left after selections that come later

    @property
    def itemsize(self) -> int:
        return self.source.array.meta.dtype.itemsize

    def add_read(self, selection: Selection) -> None:
        self._add_plan(Plan.of(self.source.array.meta, selection.groups))

    def add_reduction(self, plan: Plan, size: int) -> None:
        self._add_plan(plan)
        self.selected += size
        self.wanted += size

    def _add_plan(self, plan: Plan) -> None:
        self.shards.update(tile.cell for tile in plan)
        self.chunks += plan.chunk_count
        self.decoded += plan.decoded_items


@dataclass
class Survey:
    tasks: int = 0
    uses: dict[str, Use] = field(default_factory=dict)

    def add_selection(self, source: Source, selection: Selection) -> None:
        """A read that is made without Dask."""
        if selection.size:
            use = self._use(source)
            use.add_read(selection)
            use.selected += selection.size
            use.wanted += selection.size

    def add_collections(self, collections: Sequence[Any]) -> None:
        """Dask collections that are computed together."""
        if not collections:
            return
        graph = HighLevelGraph.from_collections("survey", {}, collections)
        keys = {key for each in collections for key in flatten(each.__dask_keys__())}
        tasks = needed_tasks(graph.cull(keys).to_dict(), keys)
        self.tasks += len(tasks)
        for task in tasks.values():
            if isinstance(task, ReadTask) and isinstance(node := tasks[task.args[0].key], DataNode):
                self._use(node.value).add_read(cast(Read, task.func).selection)
            elif isinstance(task, Task) and isinstance(reduce := task.func, Reducer):
                source, *others = (cast(DataNode, tasks[ref.key]).value for ref in task.args)
                self._use(source).add_reduction(*reduce.cost(source, *others))

        views = {
            name: layer for name, layer in graph.layers.items() if isinstance(layer, ViewLayer)
        }
        selected: Counter[str] = Counter()
        for key in tasks:
            if isinstance(key, tuple) and key[0] in views:
                selected[key[0]] += math.prod(map(len, views[key[0]].box(key)))
        needed = values_needed(graph, {key[0] for key in keys if isinstance(key, tuple)})
        for name, size in selected.items():
            leaves = list(views[name].view.leaves())
            whole = sum(leaf.selection.size for leaf in leaves) or 1
            for leaf in leaves:
                if (use := self.uses.get(source_key(leaf.source))) is not None:
                    use.selected += size * leaf.selection.size // whole
                    use.wanted += int(min(size, needed[name])) * leaf.selection.size // whole

    def _use(self, source: Source) -> Use:
        return self.uses.setdefault(source_key(source), Use(source))
