"""Dask layers that make their tasks when they are asked for."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import product
from typing import Any

from dask.base import clone_key
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import Alias, DataNode, GraphNode, Task, TaskRef
from dask.typing import Key
from dask.utils import cached_cumsum

from xr_backend.graph.chunks import MOST_HELD, Chunks, block_limit, spelled
from xr_backend.graph.names import digest
from xr_backend.graph.rewrites.optimizer import Optimizer
from xr_backend.graph.source_view import Cuts, Reads, SourceView
from xr_backend.graph.tasks import Read, ReadTask
from xr_backend.graph.views import View
from xr_backend.read.source import Source


class LazyLayer(Layer):
    """The blocks of an array, and any other tasks that they need."""

    has_legacy_tasks = False
    late = False  # whether its reads stand in for a selection of a result

    def __init__(self, name: str, chunks: Chunks, annotations: Mapping[str, Any] | None) -> None:
        super().__init__(annotations)
        self.name, self.chunks = name, chunks

    @abstractmethod
    def tasks(self, outputs: Iterable[Key]) -> dict[Key, GraphNode]: ...

    def is_materialized(self) -> bool:
        return "_all" in self.__dict__

    def get_output_keys(self) -> set[Key]:
        return set(self._outputs())

    def cull(
        self, keys: set[Key], all_hlg_keys: Collection[Key]
    ) -> tuple[Layer, Mapping[Key, set[Key]]]:
        tasks = self.tasks(sorted(filter(self._is_output, keys)))  # type: ignore[type-var]
        return _culled(tasks, keys, self.annotations, late=self.late)

    def clone(
        self, keys: set[Key], seed: Hashable, bind_to: Key | None = None
    ) -> tuple[Layer, bool]:
        inner = {key for key in self._all if not self._is_output(key)}
        return _cloned(
            self._all, lambda key: key in keys or key in inner, seed, bind_to, self.annotations
        )

    def __len__(self) -> int:
        return len(self._all)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._all)

    def __getitem__(self, key: Key) -> GraphNode:
        return self._all[key]

    def __contains__(self, key: object) -> bool:
        return self._is_output(key) or key in self._all

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_all"}

    @cached_property
    def _all(self) -> dict[Key, GraphNode]:
        return self.tasks(self._outputs())

    def _outputs(self) -> Iterator[Key]:
        return product([self.name], *(range(len(sizes)) for sizes in self.chunks))

    def _is_output(self, key: Any) -> bool:
        return (
            isinstance(key, tuple)
            and key[:1] == (self.name,)
            and len(key) == 1 + len(self.chunks)
            and all(0 <= n < len(sizes) for n, sizes in zip(key[1:], self.chunks, strict=True))
        )


class ViewLayer(LazyLayer):
    """The blocks of a view, and the reads that they need.

    A read that two selections share is in the layers of both, under one key.
    """

    def __init__(
        self, view: View, chunks: Chunks, annotations: Mapping[str, Any] | None, *, late: bool
    ) -> None:
        self.view, self.late, self._limit = view, late, block_limit()
        self._is_cells = isinstance(view, SourceView) and view.has_blocks(chunks)
        if isinstance(view, SourceView) and self._is_cells:
            super().__init__(view.cell_name, chunks, annotations)
        else:
            super().__init__(f"select-{digest(view.token, spelled(chunks))}", chunks, annotations)

    def graph(self) -> HighLevelGraph:
        """This layer, over one for each of its sources."""
        layers = source_layers(source_view.source for source_view in self.view.source_views())
        dependencies: dict[str, set[str]] = {name: set() for name in layers}
        return HighLevelGraph(layers | {self.name: self}, dependencies | {self.name: set(layers)})

    def __len__(self) -> int:
        return math.prod(map(len, self.chunks)) if self._is_cells else len(self._all)

    def __iter__(self) -> Iterator[Key]:
        return self._outputs() if self._is_cells else iter(self._all)

    def __getitem__(self, key: Key) -> GraphNode:
        if self._is_cells and not self._is_output(key):
            raise KeyError(key)
        return self._all[key]

    def __contains__(self, key: object) -> bool:
        return self._is_output(key) or (not self._is_cells and key in self._all)

    def box(self, key: Any) -> list[range]:
        """The positions of an output block along each dim."""
        edges = (cached_cumsum(sizes, initial_zero=True) for sizes in self.chunks)
        return [range(along[n], along[n + 1]) for along, n in zip(edges, key[1:], strict=True)]

    def tasks(self, outputs: Iterable[Key]) -> dict[Key, GraphNode]:
        tasks: dict[Key, GraphNode] = {}
        reads: Reads = {}
        cuts: Cuts = {}
        for key in outputs:
            if not all(box := self.box(key)):
                source = next(self.view.source_views()).source
                tasks[key] = Task(key, source.prototype.empty, tuple(map(len, box)), source.dtype)
            elif isinstance(block := self._block(box, reads, cuts), Task):
                tasks[key] = Task(key, block.func, *block.args)
            elif block.key != key:
                tasks[key] = Alias(key, block.key)
        for key, (source, segments) in reads.items():
            read = Read(segments, len(reads))
            tasks[key] = ReadTask(key, read, TaskRef(source_key(source)), _data_producer=True)
        return tasks | cuts

    def _block(self, box: list[range], reads: Reads, cuts: Cuts) -> Task | TaskRef:
        """Reads that are too much to hold together are each cut down to what the block takes."""
        needed: Reads = {}
        block = self.view.block(box, needed, None)
        reads |= needed
        if len(needed) > 1:
            itemsize = next(self.view.source_views()).source.dtype.itemsize
            held = sum(math.prod(s.length for s in segments) for _, segments in needed.values())
            if held > MOST_HELD * max(self._limit // max(1, itemsize), math.prod(map(len, box))):
                return self.view.block(box, needed, cuts)
        return block


class TaskLayer(MaterializedLayer):
    """Tasks that are already made: a source, or what culling or cloning gives."""

    has_legacy_tasks = False

    def cull(
        self, keys: set[Key], all_hlg_keys: Collection[Key]
    ) -> tuple[Layer, Mapping[Key, set[Key]]]:
        tasks: dict[Key, GraphNode] = {}
        needed = [key for key in self.mapping if key in keys]
        for key in needed:
            if key not in tasks and key in self.mapping:
                tasks[key] = self.mapping[key]
                needed += tasks[key].dependencies
        return _culled(tasks, keys, self.annotations)

    def clone(
        self, keys: set[Key], seed: Hashable, bind_to: Key | None = None
    ) -> tuple[Layer, bool]:
        return _cloned(self.mapping, keys.__contains__, seed, bind_to, self.annotations)


def _culled(
    tasks: dict[Key, GraphNode],
    keys: set[Key],
    annotations: Mapping[str, Any] | None,
    *,
    late: bool = False,
) -> tuple[Layer, Mapping[Key, set[Key]]]:
    """It names only the keys that it needs from other layers, which Dask adds to `keys`."""
    dependencies = {
        key: {other for other in task.dependencies if other not in tasks}
        for key, task in tasks.items()
    }
    if tasks:
        optimizer = Optimizer.of(keys)
        dependencies[next(iter(tasks))].add(optimizer)
        optimizer.add(tasks, keys, late=late)
    return TaskLayer(tasks, annotations), dependencies


def _cloned(
    tasks: Mapping[Key, GraphNode],
    is_cloned: Callable[[Key], bool],
    seed: Hashable,
    bind_to: Key | None,
    annotations: Mapping[str, Any] | None,
) -> tuple[Layer, bool]:
    """As `Layer.clone`, which does not look inside a `Task` for keys to rename."""
    named = {*tasks, *(key for task in tasks.values() for key in task.dependencies)}
    new: dict[Key, Any] = {key: clone_key(key, seed) for key in named if is_cloned(key)}
    cloned, bound = {}, False
    for key, task in tasks.items():
        copy = task.substitute(new, key=new[key]) if key in new else task
        if bind_to is not None and key in new and new.keys().isdisjoint(task.dependencies):
            copy, bound = Task(new[key], _after, copy, TaskRef(bind_to)), True
        cloned[new.get(key, key)] = copy
    return TaskLayer(cloned, annotations), bound


def _after(value: Any, awaited: Any) -> Any:
    return value


def source_key(source: Source) -> str:
    return f"source-{source.token}"


def source_layers(sources: Iterable[Source]) -> dict[str, Any]:
    """A layer for each source, so that it is in a graph once however many tasks read it."""
    by_key = {source_key(source): source for source in sources}
    return {key: TaskLayer({key: DataNode(key, source)}) for key, source in by_key.items()}
