"""Working out from a graph what it reads."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

import dask
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, Task
from dask.typing import Key
from dask.utils import key_split

from xr_backend.compat.dask_expressions import as_layers, is_dask_array
from xr_backend.compat.dask_graphs import has_recipe, values_made, values_needed
from xr_backend.compat.dask_tasks import needed_tasks, slices_taken
from xr_backend.graph.fold_layer import FoldLayer
from xr_backend.graph.layer import ViewLayer, source_key
from xr_backend.graph.recipes.batching import batched
from xr_backend.graph.tasks import Read, ReadTask
from xr_backend.indexing.selection import Selection
from xr_backend.read.parts import decoded_bytes
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source

FAR = 4  # making this many times what is wanted is worth advice

Tasks: TypeAlias = Mapping[Key, GraphNode]
Slice: TypeAlias = tuple[Any, Source, Selection]  # a task's key, and what it reads
Locate: TypeAlias = Callable[[Any, Any], tuple[Source, Selection] | None]
"""Given a lazy array of xarray's and an index into it, what is read, if the array is ours."""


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
    stopped_by: set[str] = field(default_factory=set)  # the steps that those did not pass
    by_xarray: bool = False  # whether xarray made some of its Dask arrays

    @property
    def itemsize(self) -> int:
        return self.source.array.meta.dtype.itemsize

    def add_read(self, selection: Selection) -> None:
        self._add_plan(plan := Plan.of(self.source.array.meta, selection.groups))
        self.decoded += decoded_bytes(self.source.array, plan) // max(1, self.itemsize)

    def add_reduction(self, plan: Plan, size: int) -> None:
        self._add_plan(plan)
        self.decoded += plan.decoded_items
        self.selected += size
        self.wanted += size

    def _add_plan(self, plan: Plan) -> None:
        self.shards.update(tile.cell for tile in plan)
        self.chunks += plan.chunk_count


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

    def add_collections(self, collections: Sequence[Any], locate: Locate) -> None:
        """Dask collections that are computed together."""
        if not collections:
            return
        collections = [batched(as_layers(x)) if is_dask_array(x) else x for x in collections]
        graph, keys, tasks = _merged(collections)
        self.tasks += len(tasks)
        needed = values_needed(graph, {key[0] for key in keys if isinstance(key, tuple)})
        self._add_reads(tasks)
        self._add_views(graph, tasks, needed)
        self._add_stops(graph, tasks, needed)
        if slices := list(_stored_slices(tasks, locate)):
            # Dask merges a slice of a block into the slice that makes the block.
            *_, optimized = _merged(dask.optimize(*collections))
            self._add_slices(slices, _stored_slices(optimized, locate), needed)
        for use in self.uses.values():
            if not use.selected:  # its layers were merged, and no longer say what the reads are for
                use.selected = use.wanted = use.decoded

    def _add_reads(self, tasks: Tasks) -> None:
        for task in tasks.values():
            if isinstance(task, ReadTask) and isinstance(node := tasks[task.args[0].key], DataNode):
                self._use(node.value).add_read(cast(Read, task.func).selection)
            elif isinstance(task, Task) and isinstance(reduce := task.func, Reducer):
                source, *others = (cast(DataNode, tasks[ref.key]).value for ref in task.args)
                self._use(source).add_reduction(*reduce.cost(source, *others))

    def _add_views(self, graph: HighLevelGraph, tasks: Tasks, needed: Mapping[str, float]) -> None:
        views: dict[str, ViewLayer] = {}
        blocks: dict[str, set[Key]] = defaultdict(set)
        folded: set[str] = set()  # all of whose values are wanted
        for key in tasks:
            layer = graph.layers.get(str(key[0])) if isinstance(key, tuple) else None
            if isinstance(layer, ViewLayer):
                views[layer.name] = layer
                blocks[layer.name].add(key)
            elif isinstance(layer, FoldLayer) and layer.view is not None:
                views[layer.view.name] = layer.view
                blocks[layer.view.name].update(layer.blocks(key))
                folded.add(layer.view.name)
        for name, layer in views.items():
            size = sum(math.prod(map(len, layer.box(key))) for key in blocks[name])
            wanted = size if name in folded else int(min(size, needed[name]))
            source_views = list(layer.view.source_views())
            whole = sum(source_view.selection.size for source_view in source_views) or 1
            for source_view in source_views:
                if (use := self.uses.get(source_key(source_view.source))) is not None:
                    use.selected += size * source_view.selection.size // whole
                    use.wanted += wanted * source_view.selection.size // whole

    def _add_stops(self, graph: HighLevelGraph, tasks: Tasks, needed: Mapping[str, float]) -> None:
        """Under each plain array of which far more is made than used, find where recipes ended."""
        ours = {name for name, layer in graph.layers.items() if has_recipe(layer)}
        made = values_made(graph, tasks)
        wasted = [name for name in made.keys() - ours if made[name] >= FAR * needed[name]]
        for name in _under(graph, wasted, ours) - ours:
            for source in _under(graph, graph.dependencies[name] & ours, set()) & self.uses.keys():
                self.uses[source].stopped_by.add(key_split(name))

    def _add_slices(
        self, asked: Iterable[Slice], read: Iterable[Slice], needed: Mapping[str, float]
    ) -> None:
        for _, source, part in read:
            self._use(source).add_read(part)
            self._use(source).selected += part.size
            self._use(source).by_xarray = True
        sizes: Counter[tuple[str, Source]] = Counter()
        for key, source, part in asked:
            sizes[key[0], source] += part.size
        for (name, source), size in sizes.items():
            use = self._use(source)
            use.wanted = min(use.selected, use.wanted + int(min(size, needed.get(name, size))))

    def _use(self, source: Source) -> Use:
        return self.uses.setdefault(source_key(source), Use(source))


def _merged(collections: Sequence[Any]) -> tuple[HighLevelGraph, set[Key], Tasks]:
    """The graph of them all, its outputs, and the tasks that those need."""
    graph = HighLevelGraph.from_collections("survey", {}, collections)
    keys = {key for each in collections for key in flatten(each.__dask_keys__())}
    return graph, keys, needed_tasks(graph.cull(keys).to_dict(), keys)


def _under(graph: HighLevelGraph, names: Iterable[str], ends: Set[str]) -> set[str]:
    """These layers and those that they depend on, without going below the `ends`."""
    found = set(todo := list(names))
    while todo:
        if (name := todo.pop()) not in ends:
            todo += graph.dependencies[name] - found
            found |= graph.dependencies[name]
    return found


def _stored_slices(tasks: Tasks, locate: Locate) -> Iterator[Slice]:
    """The reads of arrays that xarray chunked by itself."""
    for key, array, index in slices_taken(tasks):
        if (found := locate(array, index)) is not None and found[1].size:
            yield key, *found
