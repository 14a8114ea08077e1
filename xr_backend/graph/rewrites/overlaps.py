"""Decoding no chunk twice for the sake of a late selection.

Without it, `y - y[0]` would read all of `y`, and then its first step again.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from numpy.typing import NDArray

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.graph.chunks import block_limit
from xr_backend.graph.costs import cells_touched
from xr_backend.graph.names import digest
from xr_backend.graph.rewrites.unshared import Tasks, read_key
from xr_backend.graph.segments import Points
from xr_backend.graph.tasks import Read, ReadTask, UnfusedTask, plain_read
from xr_backend.indexing import positions as pos
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Index, Selection
from xr_backend.memory.cuda import device_of
from xr_backend.memory.prototype import BuiltinPrototype
from xr_backend.read.parts import decoded_bytes
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source

Reads = dict[Key, Read]


def share_overlaps(layers: list[Tasks], late: list[Tasks], sources: Mapping[Key, Source]) -> None:
    """A read of a `late` layer is taken from others that hold its values. Reads that then still
    have chunks in common are taken from one of them all, if that decodes less."""
    marked = {key for layer in late for key, task in layer.items() if plain_read(task)}
    by_source: dict[Key, Reads] = defaultdict(dict)
    tasks: dict[Key, Any] = {}
    for layer in layers if marked else ():
        for key, task in layer.items():
            if (read := plain_read(task)) and isinstance(task, Task):
                by_source[task.args[0].key][key], tasks[key] = read, task
    for name, reads in by_source.items():
        source = sources.get(name)
        if source and isinstance(source.prototype, BuiltinPrototype) and reads.keys() & marked:
            tasks |= _Sharing(name, source, reads, marked).tasks()
    for layer in layers if marked else ():
        todo = [key for key in layer if key in tasks and not isinstance(tasks[key], ReadTask)]
        for key in todo:
            if layer.get(key) is not tasks[key]:
                layer[key] = tasks[key]
                todo += tasks[key].dependencies & tasks.keys()


@dataclass(frozen=True, eq=False)
class Assemble:
    """Makes the block of a read from those of others: of each, a selection goes to a place."""

    shape: tuple[int, ...]
    pieces: tuple[tuple[Selection, tuple[Positions, ...]], ...]

    def __call__(self, *blocks: Any) -> Any:
        with device_of(blocks[0]):
            result = np.empty_like(blocks[0], order="C", shape=self.shape)
            for block, (selection, place) in zip(blocks, self.pieces, strict=True):
                outer = [index.positions for index in selection.indexes]
                taken = pos.take(block, outer) if len(outer) == len(place) else selection.pick(block)
                pos.put(result, place, taken)
        return result


class _Sharing:
    """Among the reads of one source."""

    def __init__(self, name: Key, source: Source, reads: Reads, late: Set[Key]) -> None:
        self._name, self._source, self._reads = name, source, reads
        self._chunks = {key: _chunks(read, source.array.meta) for key, read in reads.items()}
        self._neighbours: dict[Key, dict[Key, None]] = defaultdict(dict)
        keys = list(reads)
        owners = np.repeat(np.arange(len(keys)), [len(each) for each in self._chunks.values()])
        numbers = np.concatenate([*self._chunks.values()])
        _, which, counts = np.unique(numbers, return_inverse=True, return_counts=True)
        shared = counts[which] > 1
        owners = owners[shared]
        sets = {tuple(owners[pos.as_index(at)].tolist()) for _, at in pos.group_by(which[shared])}
        for together in ([keys[n] for n in each] for each in sorted(sets)):
            for key in (key for key in together if key in late):
                for other in (other for other in together if other != key):
                    self._neighbours[key][other] = self._neighbours[other][key] = None
        self._late = [key for key in self._neighbours if key in late]

    def tasks(self) -> dict[Key, Task]:
        """Those that take the place of reads, and any new reads that they need."""
        new: dict[Key, Task] = {}
        for key in sorted(self._late, key=lambda key: math.prod(self._reads[key].shape)):
            others = {k: self._reads[k] for k in self._neighbours[key] if k not in new}
            if task := _assembled(key, self._reads[key], others):
                new[key] = task
        for members in self._components(set(new)):
            if union := self._union(members):
                name = read_key(self._source, self._name, union)
                for key in members:
                    new[key] = _assembled(key, self._reads[key], {name: union}) or new[key]
                new[name] = ReadTask(name, union, TaskRef(self._name), _data_producer=True)
        return new

    def _components(self, done: set[Key]) -> Iterator[list[Key]]:
        for first in self._neighbours:
            members = [] if first in done else [first]
            done.add(first)
            for key in members:
                found = [other for other in self._neighbours[key] if other not in done]
                done.update(found)
                members += found
            if len(members) > 1:
                yield members

    def _union(self, members: list[Key]) -> Read | None:
        array, reads = self._source.array, [self._reads[key] for key in members]
        columns = zip(*(read.selection.indexes for read in reads), strict=True)
        wanted = (np.concatenate([pos.as_array(at) for _, at in each]) for each in columns)
        points = [((axis,), (pos.distinct(each),)) for axis, each in enumerate(wanted)]
        union = Read(tuple(Points(*each, digest(*each)) for each in points), reads[0].task_count)
        plans = [Plan.of(array.meta, read.selection.groups) for read in (union, *reads)]
        cost, *costs = (decoded_bytes(array, plan) for plan in plans)
        if cost >= sum(costs) or cost > max(block_limit(), 2 * max(costs)):
            return None
        touched = len(np.unique(np.concatenate([self._chunks[key] for key in members])))
        strict = array.options.missing_chunks in ("warn", "raise")  # it must take no other chunk
        return None if strict and plans[0].chunk_count > touched else union


def _chunks(read: Read, meta: ArrayMeta) -> NDArray[np.intp]:
    """A number for each chunk that it touches."""
    counts = [axis.count(length) for axis, length in zip(meta.chunks, meta.shape, strict=True)]
    along = []
    for segment in read.segments:
        pairs = list(zip(segment.axes, segment.positions, strict=True))
        cells = [
            meta.chunks[axis].cells_of(pos.as_array(positions))
            if len(pairs) > 1
            else pos.as_array(cells_touched(positions, meta.chunks[axis]))
            for axis, positions in pairs
        ]
        steps = (math.prod(counts[axis + 1 :]) % 2**62 for axis in segment.axes)
        along.append(np.unique(sum(map(np.multiply, cells, steps))))
    return reduce(np.add.outer, along, np.zeros(1, np.intp)).ravel()


def _assembled(key: Key, read: Read, others: Reads) -> Task | None:
    """A task that takes the read's values from the others, if those hold them all."""
    pieces, masks, refs = [], [], []
    for name, other in others.items():
        if len(other.segments) == len(other.selection.indexes) and (found := _piece(read, other)):
            pieces.append((found[0], tuple(pos.compact(np.flatnonzero(m)) for m in found[1])))
            masks.append(found[1])
            refs.append(TaskRef(name))
            if all(mask.all() for mask in found[1]):
                return UnfusedTask(key, Assemble(read.shape, (pieces[-1],)), refs[-1])
    if not masks:
        return None
    # Along each axis, points that are held by the same reads count as one.
    kinds = [np.unique(along, axis=1) for along in map(np.array, zip(*masks, strict=True))]
    held = np.zeros([each.shape[1] for each in kinds], bool)
    for rows in zip(*kinds, strict=True):
        held[np.ix_(*rows)] = True
    return UnfusedTask(key, Assemble(read.shape, tuple(pieces)), *refs) if held.all() else None


def _piece(read: Read, other: Read) -> tuple[Selection, Sequence[NDArray[np.bool_]]] | None:
    """What the other, an outer product, holds of the read, and where along each of its axes."""
    indexes, masks = {}, []
    for dim, segment in enumerate(read.segments):
        mask, places = np.ones(segment.length, bool), {}
        for axis, wanted in zip(segment.axes, map(pos.as_array, segment.positions), strict=True):
            held = pos.as_array(other.segments[axis].positions[0])
            order = held.argsort(kind="stable")
            places[axis] = order[held.searchsorted(wanted, sorter=order).clip(max=len(held) - 1)]
            mask &= held[places[axis]] == wanted
        if not mask.any():
            return None
        indexes |= {axis: Index((dim,), pos.compact(at[mask])) for axis, at in places.items()}
        masks.append(mask)
    shape = tuple(int(mask.sum()) for mask in masks)
    return Selection(shape, tuple(indexes[axis] for axis in range(len(indexes)))), masks
