"""Dask tasks that write an array, each to shards of its own."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.threaded
import numpy as np
from dask.array.core import Array
from dask.base import get_scheduler
from dask.delayed import Delayed
from numpy.typing import NDArray

from xr_backend.arrays.selection import Selection
from xr_backend.arrays.threads import CORES
from xr_backend.format.grid import Axis
from xr_backend.graph.chunks import Chunks
from xr_backend.graph.tasks import task_width
from xr_backend.write.shards.writer import Writer, on_host


def aligned(chunks: Chunks, shards: Sequence[Axis], start: Sequence[int]) -> Chunks:
    """Blocks for values written from `start` on, with each edge moved down to a shard's edge."""
    result = []
    for sizes, grid, first in zip(chunks, shards, start, strict=True):
        *inner, stop = accumulate(sizes, initial=first)
        edges = {max(first, grid.start(grid.cell_of(edge))) for edge in inner if edge < stop}
        result.append(tuple(b - a for a, b in pairwise([*sorted(edges), stop])) or (0,))
    return tuple(result)


def writing(values: Array, writer: Writer, start: Sequence[int]) -> Array:
    """An array that, when it is computed, writes `values` from `start` on."""
    values = values.rechunk(aligned(values.chunks, writer.array.meta.shards, start))
    along = zip(values.chunks, start, strict=True)
    edges = tuple(tuple(accumulate(sizes, initial=first)) for sizes, first in along)
    return values.map_blocks(
        _Write(writer, edges, values.npartitions, uuid.uuid4().hex),
        name=f"write-{uuid.uuid4().hex}",
        chunks=(1,) * values.ndim,
        meta=np.empty((0,) * values.ndim, bool),
    )


def run(writes: Sequence[Array]) -> None:
    """Compute the writes. If one fails, this process's threads have stopped before that shows."""
    if not writes:
        return
    if get_scheduler(collections=writes) is not dask.threaded.get or dask.config.get("pool", None):
        dask.compute(*writes)
        return
    size = dask.config.get("num_workers", None) or CORES
    with dask.threaded.ContextAwareThreadPoolExecutor(size) as pool:
        dask.compute(*writes, pool=pool)


def postponed(writes: Sequence[Array]) -> Delayed:
    return dask.delayed(_finish)(*writes)


def _finish(*_: Any) -> None:
    pass


@dataclass(frozen=True, eq=False)
class _Write:
    writer: Writer
    edges: tuple[tuple[int, ...], ...]
    among: int
    token: str  # a cluster must never take a write to be one that it has done before

    def __call__(self, block: Any, block_id: tuple[int, ...] = ()) -> NDArray[np.bool_]:
        box = [range(*along[n : n + 2]) for along, n in zip(self.edges, block_id, strict=True)]
        selection, values = Selection.outer(box), np.asarray(on_host(block))
        if values.shape != selection.shape:
            raise ValueError(
                f"A block of {self.writer.array.path!r} has shape {values.shape}, but its Dask "
                f"array declares {selection.shape}. Correct the chunks that made it."
            )
        self.writer.write(selection, values, task_width(self.among))
        return np.ones((1,) * len(box), bool)

    def __dask_tokenize__(self) -> str:
        return self.token
