"""A job's passes: the blocks that each takes, within the memory budget, and where it puts them."""

from __future__ import annotations

import math
import uuid
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.errors import LimitError
from xr_backend.graph.chunks import block_limit
from xr_backend.indexing.grid import Axis
from xr_backend.indexing.selection import Selection
from xr_backend.runtime.threads import CORES
from xr_backend.write.commit.area import Area
from xr_backend.write.commit.routes import Route
from xr_backend.write.plan import layout
from xr_backend.write.plan.jobs import Job
from xr_backend.write.run import rechunk
from xr_backend.write.run.inputs import Input, input_of, largest_shuffle
from xr_backend.write.run.rechunk import Edges, Grid
from xr_backend.write.run.spool import Spool
from xr_backend.write.shards.writer import Writer

Output = Callable[[Sequence[range], NDArray[Any], int], Any]

_WORTH_A_TASK = 32 * 2**20
_PIECE_BYTES = {False: 64 * 2**10, True: 2**20}  # by whether the temporary store is remote


@dataclass(frozen=True)
class Pass:
    name: str  # the variable's
    input: Input
    blocks: Grid
    output: Output
    need: int  # bytes for one task: its block, and as much again for what is made of it
    budget: int  # bytes for all of a process's tasks, or 0

    @property
    def tasks(self) -> int:
        return math.prod(len(edges) - 1 for edges in self.blocks)

    @property
    def at_once(self) -> int:
        """How many of its tasks the budget holds."""
        return max(1, self.budget // self.need) if self.budget else self.tasks


@dataclass(frozen=True)
class Passage:
    """A job's passes before it is known where they write."""

    job: Job
    input: Input
    grids: list[Grid]

    @classmethod
    def of(cls, job: Job, *, remote_temp: bool) -> Passage:
        source, meta = input_of(job), job.writer.array.meta
        target = tuple(map(_shard_edges, meta.shards, job.box))
        itemsize, memory = _itemsize(job), job.writer.array.options.write.memory
        _check_budget(
            itemsize * rechunk.largest(source.cells), "A chunk or block of the data", memory
        )
        _check_budget(itemsize * rechunk.largest(target), "A shard", memory)
        items = max(1, _block_bytes(memory) // itemsize)
        piece = _PIECE_BYTES[remote_temp] // max(1, meta.dtype.itemsize)
        enough = min(items, layout.SHARD_BYTES // itemsize)
        grids = rechunk.plan(source.cells, target, items, piece, enough)
        if len(grids) > 1 and memory and source.readable is not None:
            # One pass may do, if one task has all of the budget and all of the cores.
            alone = rechunk.plan(
                source.cells, target, max(1, memory // 2 // itemsize), piece, enough
            )
            grids = alone if len(alone) == 1 else grids
        if source.readable is None:  # Dask holds a block until its neighbours have their parts
            if memory and itemsize * largest_shuffle(source.blocks) > 2 * memory:
                warnings.warn(
                    f"{job.writer.array.path!r} is computed from a rechunked array, so Dask does "
                    "that rechunking, outside the memory budget. Call .chunk() last.",
                    stacklevel=1,
                )
            own = rechunk.snapped(source.cells, target)
            room = max(items, rechunk.largest(target), rechunk.largest(source.cells))
            grids = [own] if rechunk.largest(own) <= room * (1 if memory else 2) else grids
        # Strings and objects have no plain bytes.
        return cls(job, source, grids[-1:] if meta.dtype.hasobject else grids)

    def passes(self, route_of: Callable[[Writer], Route], temp: Callable[[], Area]) -> list[Pass]:
        job, array = self.job, self.job.writer.array
        source, pack, passes = self.input, job.writer.pack, []

        def add(blocks: Grid, output: Output) -> None:
            need, budget = 2 * rechunk.largest(blocks) * _itemsize(job), array.options.write.memory
            passes.append(Pass(array.path, source, blocks, output, need, budget))

        for blocks, following in pairwise(self.grids):
            name = f"spool/{uuid.uuid4().hex}"
            spool = Spool(temp(), name, array.options, blocks, following, array.meta.dtype, pack)
            add(blocks, spool.write)
            source, pack = Input(blocks, spool), None
        add(self.grids[-1], _ToShards(route_of(replace(job.writer, pack=pack)), job.box))
        return passes


@dataclass(frozen=True)
class _ToShards:
    route: Route
    place: Sequence[range]

    def __call__(self, box: Sequence[range], values: NDArray[Any], width: int) -> Any:
        moved = [there[here.start : here.stop] for there, here in zip(self.place, box, strict=True)]
        return self.route(Selection.outer(moved), values, width)


def _block_bytes(memory: int) -> int:
    """If the budget is too small for a fair block on each core, fewer tasks share the cores."""
    if not memory:
        return block_limit()
    return min(block_limit(), max(memory // (2 * CORES), min(memory // 4, _WORTH_A_TASK)))


def _check_budget(size: int, what: str, memory: int) -> None:
    if 0 < memory < size:
        raise LimitError(
            f"{what} takes {size} bytes, which is more than the memory budget of {memory}. Make "
            f"it smaller, or allow {math.ceil(2 * size / 10**6)}MB with memory= or --memory."
        )


def _itemsize(job: Job) -> int:
    return max(1, job.variable.dtype.itemsize, job.writer.array.meta.dtype.itemsize)


def _shard_edges(shards: Axis, along: range) -> Edges:
    cells = range(shards.cell_of(along.start) + 1, shards.cell_of(along[-1]) + 1)
    return np.array([along.start, *map(shards.start, cells), along.stop]) - along.start
