"""A pass as a Dask array, with a value for each of its tasks."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import dask
import numpy as np
from dask.array.core import Array
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from numpy.typing import NDArray

from xr_backend.graph.tasks import task_width
from xr_backend.runtime.forks import in_child
from xr_backend.runtime.location import Location
from xr_backend.runtime.threads import Budget
from xr_backend.write.run.passes import Pass
from xr_backend.write.shards.writer import on_host


def as_array(step: Pass, gate: Delayed | None = None) -> Any:
    # A cluster must never take a write to be one that it has done before.
    name, counts = f"write-{uuid.uuid4().hex}", [len(edges) - 1 for edges in step.blocks]
    chunks, meta = tuple((1,) * n for n in counts), np.empty((0,) * len(counts), object)
    if (values := step.input.blocks) is not None:
        values = values.rechunk(tuple(tuple(np.diff(edges).tolist()) for edges in step.blocks))
        work = _Work(replace(step, input=replace(step.input, blocks=None)), name)
        return values.map_blocks(work, name=name, chunks=chunks, meta=meta, dtype=object)
    node = f"{name}-work"
    waits: list[Any] = [] if gate is None else [gate]
    tasks: dict[Any, Any] = {node: DataNode(node, _Work(step, name))}
    for index in product(*map(range, counts)):
        key = (name, *index)
        tasks[key] = Task(key, _copy, TaskRef(node), index, *(TaskRef(w.key) for w in waits))
    return Array(HighLevelGraph.from_collections(name, tasks, waits), name, chunks, meta=meta)


def after(function: Callable[..., None], arrays: Sequence[Any]) -> Delayed:
    """`delayed` takes Dask's own arrays whole, but those of dask-array only block by block."""
    parts = [each if isinstance(each, Array) else list(each.to_delayed().flat) for each in arrays]
    return dask.delayed(function, pure=False)(*parts)


@dataclass(frozen=True, eq=False)
class _Work:
    step: Pass
    token: str

    def __call__(self, block: Any, block_id: tuple[int, ...] = ()) -> NDArray[Any]:
        step, box, values = self.step, self.box(block_id), np.asarray(on_host(block))
        if values.shape != (shape := tuple(map(len, box))):
            raise ValueError(
                f"A block of {step.name!r} has shape {values.shape}, but its Dask array declares "
                f"{shape}. Correct the chunks that made it."
            )
        result = np.empty((1,) * len(box), object)
        with Location(variable=step.name):
            result.fill(step.output(box, values, self.width))
        return result

    @property
    def width(self) -> int:
        return task_width(min(self.step.tasks, self.step.at_once))

    def box(self, index: Sequence[int]) -> list[range]:
        return [range(*edges[n : n + 2]) for edges, n in zip(self.step.blocks, index, strict=True)]

    def __dask_tokenize__(self) -> str:
        return self.token


def _copy(work: _Work, index: tuple[int, ...], *_: Any) -> NDArray[Any]:
    step = work.step
    assert step.input.readable is not None
    with _blocks.borrow(step.need if step.budget else 0, step.budget or 2**63):
        return work(step.input.readable.read(work.box(index), work.width), index)


def _start() -> None:
    global _blocks
    _blocks = Budget()


_blocks: Budget
_start()
in_child(_start)
