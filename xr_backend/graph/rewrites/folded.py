"""Reading and reducing in one task, where a block would be made for reductions alone."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from operator import getitem
from typing import Any

from dask.task_spec import Alias, GraphNode, Task, TaskRef
from dask.typing import Key

from xr_backend.graph.fold_tasks import Folding
from xr_backend.graph.folded_read import FoldedRead
from xr_backend.graph.names import read_name
from xr_backend.graph.rewrites.unshared import Tasks, references
from xr_backend.graph.tasks import Gather, ReadTask, plain_read
from xr_backend.indexing import positions as pos
from xr_backend.read.source import Source


def fold_reads(layers: list[Tasks], needed: Set[Key], sources: Mapping[Key, Source]) -> None:
    """As `narrow_unshared`. All the reductions of a block are made by the task that reads it."""
    tasks = {key: task for layer in layers for key, task in layer.items()}
    folds: dict[Key, list[Task]] = defaultdict(list)
    for task in tasks.values():
        if isinstance(task, Task) and isinstance(task.func, Folding) and _can_join(task):
            folds[task.args[0].key].append(task)
    if not folds:
        return
    uses = Counter(key for task in tasks.values() for key in references(task))
    new: dict[Key, tuple[Task, ReadTask]] = {}
    replaced: set[Key] = set()
    for key, users in folds.items():
        if key in needed or uses[key] != len(users) or not (found := _arranged(tasks, key)):
            continue
        task, dims, shape = found
        read, source = plain_read(task), task.args[0].key
        unshared = task.key == key or (uses[task.key] == 1 and task.key not in needed)
        if read is None or not unshared or source not in sources:
            continue
        foldings = tuple(user.func for user in users if isinstance(user.func, Folding))
        folded = ReadTask(
            read_name(sources[source].array.path, *(user.key for user in users)),
            FoldedRead(read.segments, read.task_count, dims, shape, foldings),
            TaskRef(source),
            *(weights for user in users for weights in user.args[1:]),
            _data_producer=True,
        )
        replaced |= {key, task.key}
        new |= {u.key: (Task(u.key, getitem, folded.ref(), n), folded) for n, u in enumerate(users)}
    for layer in layers if new else ():
        for key in list(layer):
            if key in replaced:
                del layer[key]
            elif key in new:
                layer |= {task.key: task for task in new[key]}


def _can_join(task: Any) -> bool:
    """Whether it folds one block, and a read could wait for its weights without a cycle."""
    return len(task.args) == 1 + task.func.weighted and not task.func.waits


def _arranged(tasks: Tasks, key: Key) -> tuple[Task, tuple[int, ...], tuple[int, ...]] | None:
    """The read that a block is, but for the order of its dims; the dims that the read's long axes
    are; and the block's shape."""
    block: GraphNode | None = tasks.get(key)
    gather = block.func if isinstance(block, Task) and isinstance(block.func, Gather) else None
    if gather or isinstance(block, Alias):
        assert block is not None
        inputs = [*block.dependencies]
        block = tasks.get(inputs[0]) if len(inputs) == 1 else None
    if not isinstance(block, Task) or (read := plain_read(block)) is None:
        return None
    shape = gather.shape if gather else read.shape
    dims = tuple(dim for dim in (gather.dims if gather else range(len(shape))) if shape[dim] > 1)
    lengths = [length for length in read.shape if length > 1]
    if lengths != [shape[dim] for dim in dims] or math.prod(lengths) != math.prod(shape):
        return None
    if gather and not _takes_all(tasks[key], gather, read.shape):
        return None
    return block, dims, shape


def _takes_all(task: GraphNode, gather: Gather, shape: tuple[int, ...]) -> bool:
    """Whether the gather takes its one block whole and in order."""
    assert isinstance(task, Task)
    if len(task.args) > 1 or not isinstance(task.args[0], TaskRef):
        return False
    along = zip(gather.pieces, shape, strict=True)
    return bool(gather.picked) or all(pos.is_all(inside, n) for ((_, inside),), n in along)
