"""Narrowing a read that several selections share, where all of them take a part of its chunks.

Two levels of 37, or many boxes of one level, then cost one read of just those levels.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from xr_backend.graph.rewrites.unshared import Tasks, read_key, read_taking, references
from xr_backend.graph.tasks import Gather, Read, ReadTask, plain_read
from xr_backend.indexing import positions as pos
from xr_backend.indexing.positions import Positions
from xr_backend.read.parts import Parting, decoded_bytes
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source

Taken = list[Positions]  # of a read, on each of its axes


class _Narrow(NamedTuple):
    task: ReadTask
    taken: Taken  # of the read that it replaces, ascending


def narrow_shared(layers: list[Tasks], needed: Set[Key], sources: Mapping[Key, Source]) -> None:
    """As `narrow_unshared`. A read is replaced if all that its uses take costs under half."""
    sources = {key: source for key, source in sources.items() if Parting.of(source.array)}
    tasks = [task for layer in (layers if sources else ()) for task in layer.values()]
    uses = Counter(key for task in tasks for key in references(task))
    taken: dict[Key, list[Taken]] = defaultdict(list)
    for task in tasks:
        for key, some in _takings(task):
            taken[key].append(some)
    narrow = {}
    for key, wide in {task.key: task for task in tasks if isinstance(task, ReadTask)}.items():
        alone = plain_read(wide) and wide.args[0].key in sources and key not in needed
        if alone and len(taken[key]) == uses[key] > 0:
            narrow[key] = _narrowed(wide, taken[key], sources[wide.args[0].key])
    found = {key: each for key, each in narrow.items() if each is not None}
    for layer in layers if found else ():
        for key, task in list(layer.items()):
            if key in found:
                del layer[key]
            elif used := found.keys() & task.dependencies:
                layer[key] = _rewritten(task, found)
                layer |= {found[wide].task.key: found[wide].task for wide in used}


def _takings(task: Any) -> Iterator[tuple[Key, Taken]]:
    """Each read that a `Gather` in the task takes from, and what it takes."""
    if isinstance(task, Task) and isinstance(gather := task.func, Gather):
        if gather.stored is None:  # it joins views
            yield from (each for argument in task.args for each in _takings(argument))
        else:
            yield from ((task.args[n].key, taken) for n, taken in _unpicked(gather))


def _unpicked(gather: Gather) -> Iterator[tuple[int, Taken]]:
    for n, pieces in enumerate(product(*gather.pieces)):
        if n not in gather.picked:
            yield n, [inside for _, inside in pieces]


def _narrowed(wide: ReadTask, uses: list[Taken], source: Source) -> _Narrow | None:
    before = wide.func
    assert isinstance(before, Read)
    taken = list(map(_union, zip(*uses, strict=True)))
    if 2 * math.prod(map(len, taken)) > math.prod(before.shape):
        return None
    read, array = read_taking(wide, taken), source.array
    new, old = (
        decoded_bytes(array, Plan.of(array.meta, r.selection.groups)) for r in (read, before)
    )
    if 2 * new > old:
        return None
    key = read_key(source, wide.args[0].key, read)
    read = replace(read, task_count=before.task_count)
    return _Narrow(ReadTask(key, read, *wide.args, _data_producer=True), taken)


def _union(each: Sequence[Positions]) -> Positions:
    distinct = {some if isinstance(some, range) else id(some): some for some in each}.values()
    if len(distinct) == 1:
        return pos.distinct(each[0])
    return pos.distinct(np.concatenate([*map(pos.as_array, distinct)]))


def _rewritten(task: Any, narrow: Mapping[Key, _Narrow]) -> Any:
    if not isinstance(task, Task) or not isinstance(gather := task.func, Gather):
        return task
    if gather.stored is None:
        return Task(task.key, gather, *(_rewritten(argument, narrow) for argument in task.args))
    arguments, picked = list(task.args), set(gather.picked)
    for n, taken in _unpicked(gather):
        if found := narrow.get(arguments[n].key):
            moves = tuple(
                ((range(len(some)), pos.compact(pos.count_below(held, pos.as_array(some)))),)
                for held, some in zip(found.taken, taken, strict=True)
            )
            pick = Gather(gather.prototype, tuple(map(len, taken)), tuple(range(len(taken))), moves)
            arguments[n] = Task(None, pick, TaskRef(found.task.key))
            picked.add(n)
    return Task(task.key, replace(gather, picked=frozenset(picked)), *arguments)
