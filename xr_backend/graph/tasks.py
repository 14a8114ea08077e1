"""What our Dask tasks run."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from dask.task_spec import Task

from xr_backend.errors import UnsupportedError
from xr_backend.graph.segments import Segment
from xr_backend.indexing import positions as pos
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Index, Selection, unflatten
from xr_backend.memory.cuda import device_of
from xr_backend.memory.prototype import BuiltinPrototype, Prototype
from xr_backend.read.blocks import read_block
from xr_backend.read.fetch.prefetched import Prefetched, StoredChunks
from xr_backend.read.source import Source
from xr_backend.runtime.scratch import fresh
from xr_backend.runtime.threads import CORES


class UnfusedTask(Task):
    """Other graphs may hold the same key, and a cluster wants one meaning for it."""

    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


class ReadTask(UnfusedTask):
    """Runs a `Read`. Its first argument refers to the source, and `chunks` to any fetch."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Read:
    """Given a source, and its stored chunks if they were fetched, reads these segments' product."""

    segments: tuple[Segment, ...]
    task_count: int = 1  # reads that were asked for together, which share the cores

    @property
    def selection(self) -> Selection:
        indexes = {
            axis: Index((dim,), positions)
            for dim, segment in enumerate(self.segments)
            for axis, positions in zip(segment.axes, segment.positions, strict=True)
        }
        return Selection(self.shape, tuple(indexes[axis] for axis in range(len(indexes))))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(segment.length for segment in self.segments)

    def __call__(self, source: Source, *, chunks: StoredChunks | None = None) -> Any:
        block = read_block(with_chunks(source, chunks), self.selection, task_width(self.task_count))
        if source.dtype.kind == "M" and block.dtype != source.dtype:
            with source.array.location():  # joined to the other blocks, they would wrap around
                raise UnsupportedError(
                    f"Some dates do not fit {source.dtype}, though the first and the last do. Open "
                    "with decode_times=xr.coders.CFDatetimeCoder(use_cftime=True)."
                )
        return block

    def __dask_tokenize__(self) -> object:
        return "read", [segment.name for segment in self.segments]


def plain_read(task: Any) -> Read | None:
    """The task's `Read`, if it is one that gives a block and has no fetch yet."""
    if isinstance(task, ReadTask) and type(task.func) is Read and not task.kwargs:
        return task.func
    return None


def with_chunks(source: Source, chunks: StoredChunks | None) -> Source:
    return source if chunks is None else replace(source, array=Prefetched.of(source.array, chunks))


def task_width(task_count: int) -> int:
    """The cores for one of so many tasks: one, unless they are so few that cores would idle,
    from the start or while the last of them run."""
    worker = current_worker()
    cores = min(CORES, worker.state.nthreads) if worker else CORES
    return 2 if cores < task_count < 2 * cores else -(-cores // task_count)


def current_worker() -> Any:
    """The cluster's worker that runs this thread, if one does."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker()
    return None


@dataclass(frozen=True, eq=False)
class Gather:
    """Makes a block of `shape` from others, one for each combination of `pieces`."""

    prototype: Prototype
    shape: tuple[int, ...]
    dims: tuple[int, ...]  # those that the flat block holds, in its order
    pieces: tuple[tuple[tuple[Positions, Positions], ...], ...]  # on each flat axis: (to, from)
    # If the blocks are reads of one source: on each flat axis, the positions along its stored axes.
    stored: tuple[tuple[Positions, ...], ...] | None = None
    picked: frozenset[int] = frozenset()  # the blocks that come as just what is taken of them

    def __call__(self, *blocks: Any) -> Any:
        if isinstance(self.prototype, BuiltinPrototype):
            return self._gather(blocks)
        return self.prototype.from_host(self._gather([*map(self.prototype.to_host, blocks)]))

    def _gather(self, blocks: Sequence[Any]) -> Any:
        shape = tuple(sum(len(which) for which, _ in pieces) for pieces in self.pieces)
        flat = None
        for n, (block, pieces) in enumerate(zip(blocks, product(*self.pieces), strict=True)):
            which = [to for to, _ in pieces]
            inside = [range(len(to)) if n in self.picked else start for to, start in pieces]
            with device_of(block):
                if len(blocks) == 1:
                    flat = _take(block, inside)
                else:
                    empty = fresh if type(block) is np.ndarray else type(block)
                    flat = empty(shape, block.dtype) if flat is None else flat
                    pos.put(flat, which, pos.take(block, inside))
        with device_of(flat):
            return unflatten(flat, self.dims, self.shape)


def _take(block: Any, index: Sequence[Positions]) -> Any:
    """As `pos.take`, but a small part is a copy: a view would keep the whole block alive."""
    with device_of(block):
        part = pos.take(block, index)
        is_view = pos.gives_view(index)
        return part.copy() if is_view and 2 * part.size <= block.size else part
