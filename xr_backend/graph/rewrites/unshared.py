"""Reading just the wanted values, where nothing else would use the rest.

A read covers whole chunks so that selections can share it. One that has a single use after all is
replaced by a read of what that use takes.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from dask.task_spec import Alias, GraphNode, Task, TaskRef
from dask.typing import Key

from xr_backend.graph.chunks import block_limit
from xr_backend.graph.names import digest, read_name
from xr_backend.graph.segments import Points
from xr_backend.graph.tasks import Gather, Read, ReadTask, plain_read
from xr_backend.indexing import positions as pos
from xr_backend.indexing.positions import Positions
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source

Tasks = dict[Key, GraphNode]


def narrow_unshared(layers: list[Tasks], needed: Set[Key], sources: Mapping[Key, Source]) -> None:
    """Rewrite the layers, which hold every use of their reads but for those that are `needed`."""
    users = {k: task for layer in layers for k, task in layer.items() if not plain_read(task)}
    uses = Counter(key for task in users.values() for key in references(task))
    unshared = {key for key, count in uses.items() if count == 1} - needed
    for layer in layers if unshared else ():
        _Narrowing(layer, unshared, sources).run()


def references(task: Any) -> Iterator[Key]:
    if isinstance(task, TaskRef):
        yield task.key
    elif isinstance(task, Alias):
        yield from task.dependencies
    elif isinstance(task, Task):
        for argument in task.args:
            yield from references(argument)


@dataclass
class _Narrowing:
    layer: Tasks
    unshared: Set[Key]
    sources: Mapping[Key, Source]
    _narrow: dict[Key, tuple[Read, Key]] = field(default_factory=dict)  # each with its source
    _replaced: set[Key] = field(default_factory=set)

    def run(self) -> None:
        layer = self.layer
        for key, task in layer.items():
            layer[key] = self._rewrite(task)
        for key in self._replaced:
            del layer[key]
        count = len(self._narrow) + sum(isinstance(task, ReadTask) for task in layer.values())
        for key, (read, source) in self._narrow.items():
            read = replace(read, task_count=count)
            layer[key] = ReadTask(key, read, TaskRef(source), _data_producer=True)

    def _rewrite(self, task: Any) -> Any:
        if not isinstance(task, Task) or not isinstance(gather := task.func, Gather):
            return task
        if self.unshared.isdisjoint(task.dependencies) or gather.picked:
            return task
        if gather.stored is None:  # it joins views
            return Task(task.key, gather, *map(self._rewrite, task.args))
        reads = [self._unshared_read(ref.key) for ref in task.args]
        if len(reads) > 1 and (whole := self._as_one(gather.stored, reads)):
            pieces = tuple(((range(len(each[0])),) * 2,) for each in gather.stored)
            return Task(task.key, replace(gather, pieces=pieces, stored=None), whole)
        return self._one_by_one(task, gather, reads)

    def _as_one(
        self, stored: Iterable[tuple[Positions, ...]], reads: Sequence[ReadTask | None]
    ) -> TaskRef | None:
        """One read straight into the block, unless that is too much work for one task."""
        wide = [read for read in reads if read is not None]
        if len(wide) < len(reads):
            return None
        read, meta = _read_of(wide[0], stored), self.sources[wide[0].args[0].key].array.meta
        most = max(block_limit() // max(1, meta.dtype.itemsize), 2 * math.prod(read.shape))
        if Plan.of(meta, read.selection.groups).decoded_items > most:
            return None
        return self._replace(wide, read)

    def _one_by_one(self, task: Task, gather: Gather, reads: Sequence[ReadTask | None]) -> Task:
        arguments, picked = list(task.args), set()
        for n, (wide, pieces) in enumerate(zip(reads, product(*gather.pieces), strict=True)):
            if wide and math.prod(len(to) for to, _ in pieces) < math.prod(_read(wide).shape):
                read = read_taking(wide, [inside for _, inside in pieces])
                arguments[n] = self._replace([wide], read)
                picked.add(n)
        return Task(task.key, replace(gather, picked=frozenset(picked)), *arguments)

    def _unshared_read(self, key: Key) -> ReadTask | None:
        task = self.layer.get(key)
        if key not in self.unshared or not isinstance(task, ReadTask) or not plain_read(task):
            return None
        return task if task.args[0].key in self.sources else None

    def _replace(self, wide: Sequence[ReadTask], read: Read) -> TaskRef:
        source = wide[0].args[0].key
        key = read_key(self.sources[source], source, read)
        self._replaced.update(task.key for task in wide)
        self._narrow[key] = read, source
        return TaskRef(key)


def read_key(source: Source, source_key: Key, read: Read) -> str:
    names = (segment.name for segment in read.segments)
    return read_name(source.array.path, source_key, *names)


def read_taking(wide: ReadTask, taken: Sequence[Positions]) -> Read:
    """A read of just these positions, along each axis, of another's block."""
    pairs = zip(_read(wide).segments, taken, strict=True)
    return _read_of(wide, (tuple(pos.pick(p, some) for p in s.positions) for s, some in pairs))


def _read(task: ReadTask) -> Read:
    assert isinstance(task.func, Read)
    return task.func


def _read_of(like: ReadTask, stored: Iterable[tuple[Positions, ...]]) -> Read:
    """A read of these positions, whose axes are grouped as those of another."""
    pairs = zip((segment.axes for segment in _read(like).segments), stored, strict=True)
    return Read(tuple(Points(axes, points, digest(axes, points)) for axes, points in pairs))
