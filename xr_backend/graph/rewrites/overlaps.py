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

from xr_backend.graph.costs import cells_touched
from xr_backend.graph.names import digest
from xr_backend.graph.rewrites.unshared import Tasks, read_key
from xr_backend.graph.segments import Points
from xr_backend.graph.tasks import Read, ReadTask, UnfusedTask, plain_read
from xr_backend.indexing import positions as pos
from xr_backend.indexing.grid import Axis
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Index, Selection
from xr_backend.memory.cuda import device_of
from xr_backend.memory.prototype import BuiltinPrototype
from xr_backend.read.parts import decoded_bytes
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source

Ints = NDArray[np.intp]
Reads = dict[Key, Read]
Box = tuple[Ints, ...]  # an outer product of chunks: their numbers along each axis, ascending


def share_overlaps(layers: list[Tasks], late: list[Tasks], sources: Mapping[Key, Source]) -> None:
    """Where a read of a `late` layer has chunks in common with others, all of them are taken from
    reads that have none in common."""
    marked = {key for layer in late for key, task in layer.items() if plain_read(task)}
    by_source: dict[Key, Reads] = defaultdict(dict)
    homes: dict[Key, set[int]] = defaultdict(set)  # the reads of one view keep apart by themselves
    reads: Tasks = {}
    for layer in layers if marked else ():
        for key, task in layer.items():
            if (read := plain_read(task)) and isinstance(task, Task):
                by_source[task.args[0].key][key], reads[key] = read, task
                homes[task.args[0].key].add(id(layer))
    new: Tasks = {}
    for name, own in by_source.items():
        source = sources.get(name)
        if source and isinstance(source.prototype, BuiltinPrototype) and len(homes[name]) > 1:
            new |= _shared(name, source, own, marked) if own.keys() & marked else {}
    for layer in layers if new else ():
        for key in layer.keys() & new.keys():
            needs = new[key].dependencies - by_source.keys()
            layer |= {each: new.get(each) or reads[each] for each in (key, *needs)}


@dataclass(frozen=True, eq=False)
class Assemble:
    """Makes the block of a read from those of others: of each, a selection goes to a place."""

    shape: tuple[int, ...]
    pieces: tuple[tuple[Selection, Sequence[Positions]], ...]

    def __call__(self, *blocks: Any) -> Any:
        with device_of(blocks[0]):
            result = np.empty_like(blocks[0], order="C", shape=self.shape)
            for block, (selection, place) in zip(blocks, self.pieces, strict=True):
                outer = [index.positions for index in selection.indexes]
                taken = (
                    pos.take(block, outer) if len(outer) == len(place) else selection.pick(block)
                )
                pos.put(result, place, taken)
        return result


def _shared(name: Key, source: Source, reads: Reads, late: Set[Key]) -> Tasks:
    """The tasks that take the place of some reads of one source, and the new reads of those."""
    meta = source.array.meta
    counts = [axis.count(length) for axis, length in zip(meta.chunks, meta.shape, strict=True)]
    if math.prod(counts) >= 2**62:
        return {}
    chunks = _overlapping({k: _chunks(r, meta.chunks, counts) for k, r in reads.items()}, late)
    if not chunks:
        return {}
    boxes, holders = _boxes(chunks, counts)
    pieces = {
        (key, n): _piece(reads[key], boxes[n], meta.chunks) for key in chunks for n in holders[key]
    }
    wanted: list[list[list[Ints]]] = [[] for _ in boxes]
    for (_, n), (_, positions) in pieces.items():
        wanted[n].append(positions)
    owners = [_read_of(each, len(boxes)) for each in wanted]
    new, old = (
        sum(decoded_bytes(source.array, Plan.of(meta, read.selection.groups)) for read in some)
        for some in (owners, map(reads.__getitem__, chunks))
    )
    if new >= old:  # as it may be with parts of chunks
        return {}

    same = {_spelled(reads[key]): key for key in chunks}
    keys = [same.get(_spelled(read)) or read_key(source, name, read) for read in owners]
    tasks: Tasks = {
        key: ReadTask(key, read, TaskRef(name), _data_producer=True)
        for key, read in zip(keys, owners, strict=True)
        if key not in chunks
    }
    for key in chunks.keys() - keys:
        taken = [
            (_taking(owners[n], reads[key], pieces[key, n][1]), pieces[key, n][0])
            for n in holders[key]
        ]
        refs = (TaskRef(keys[n]) for n in holders[key])
        tasks[key] = UnfusedTask(key, Assemble(reads[key].shape, tuple(taken)), *refs)
    return tasks


def _chunks(read: Read, grid: Sequence[Axis], counts: Sequence[int]) -> Ints:
    """Those that it touches, numbered in C order."""
    along = []
    for segment in read.segments:
        pairs = list(zip(segment.axes, segment.positions, strict=True))
        cells = (
            grid[axis].cells_of(pos.as_array(positions))
            if len(pairs) > 1
            else pos.as_array(cells_touched(positions, grid[axis]))
            for axis, positions in pairs
        )
        numbers = sum(map(np.multiply, cells, (math.prod(counts[a + 1 :]) for a in segment.axes)))
        along.append(np.unique(numbers) if len(pairs) > 1 else numbers)
    return reduce(np.add.outer, along, np.zeros(1, np.intp)).ravel()


def _overlapping(chunks: dict[Key, Ints], late: Set[Key]) -> dict[Key, Ints]:
    """The reads that have a chunk which a late read shares with another, the largest first."""
    sizes = [len(each) for each in chunks.values()]
    _, which, uses = np.unique(np.concatenate([*chunks.values()]), False, True, True)
    late_uses = np.bincount(which, np.repeat([key in late for key in chunks], sizes))
    shared = np.logical_or.reduceat(
        ((uses > 1) & (late_uses > 0))[which], np.cumsum([0, *sizes[:-1]])
    )
    found = [item for item, overlaps in zip(chunks.items(), shared, strict=True) if overlaps]
    return dict(sorted(found, key=lambda item: -len(item[1])))


def _boxes(
    chunks: dict[Key, Ints], counts: Sequence[int]
) -> tuple[list[Box], dict[Key, list[int]]]:
    """Boxes that have each chunk once, none larger than a read, and those that each read needs."""
    numbers = np.unique(np.concatenate([*chunks.values()]))
    box_of = np.full(len(numbers), -1)
    boxes: list[Box] = []
    holders = {}
    for key, own in chunks.items():
        places = numbers.searchsorted(own)
        for box in _products(np.sort(own[box_of[places] < 0]), counts):
            box_of[numbers.searchsorted(np.ravel_multi_index(np.ix_(*box), counts))] = len(boxes)
            boxes.append(box)
        holders[key] = np.unique(box_of[places]).tolist()
    return boxes, holders


def _products(numbers: Ints, counts: Sequence[int]) -> Iterator[Box]:
    """These chunks, which ascend, as outer products: rows that hold the same are joined."""
    if not counts or not len(numbers):
        yield from [()] * len(numbers)
        return
    rows, rest = np.divmod(numbers, math.prod(counts[1:]))
    alike: dict[bytes, list[int]] = defaultdict(list)
    for row, which in pos.group_by(rows):
        alike[rest[pos.as_index(which)].tobytes()].append(row)
    for held, some in alike.items():
        for box in _products(np.frombuffer(held, np.intp), counts[1:]):
            yield np.array(some), *box


def _piece(read: Read, box: Box, grid: Sequence[Axis]) -> tuple[list[Positions], list[Ints]]:
    """The read's points in the box: which, along each of its axes, and where, along the array's."""
    which = []
    found: dict[int, Ints] = {}
    for segment in read.segments:
        points = dict(zip(segment.axes, map(pos.as_array, segment.positions), strict=True))
        inside = [np.isin(grid[axis].cells_of(each), box[axis]) for axis, each in points.items()]
        some = np.flatnonzero(np.all(inside, 0))
        which.append(pos.compact(some))
        found |= {axis: each[some] for axis, each in points.items()}
    return which, [found[axis] for axis in range(len(box))]


def _read_of(pieces: list[list[Ints]], task_count: int) -> Read:
    """One of the outer product of all their positions."""
    along = (pos.distinct(np.concatenate(each)) for each in zip(*pieces, strict=True))
    points = [((axis,), (positions,)) for axis, positions in enumerate(along)]
    return Read(tuple(Points(*each, digest(*each)) for each in points), task_count)


def _spelled(read: Read) -> str:
    return digest(*((s.axes, *map(pos.as_array, s.positions)) for s in read.segments))


def _taking(owner: Read, read: Read, positions: list[Ints]) -> Selection:
    """What picks these points, which are grouped as those of `read`, from the owner's block."""
    dims = {axis: dim for dim, segment in enumerate(read.segments) for axis in segment.axes}
    indexes = (
        Index((dims[axis],), pos.compact(pos.count_below(segment.positions[0], wanted)))
        for axis, (segment, wanted) in enumerate(zip(owner.segments, positions, strict=True))
    )
    return Selection(tuple(len(positions[s.axes[0]]) for s in read.segments), tuple(indexes))
