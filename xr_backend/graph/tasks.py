"""What our Dask tasks run."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from dask.task_spec import Task

from xr_backend.errors import UnsupportedError
from xr_backend.graph.covers import Segment
from xr_backend.indexing import positions as pos
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Index, Selection, unflatten
from xr_backend.memory.cuda import is_on_device
from xr_backend.memory.prototype import NUMPY, BuiltinPrototype, Prototype
from xr_backend.read.blocks import read_block
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source
from xr_backend.runtime.scratch import fresh
from xr_backend.runtime.threads import CORES


class ReadTask(Task):
    """Never fused: other graphs may hold the same key, and a cluster wants one meaning for it."""

    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Read:
    """Given a source, reads the product of these segments."""

    segments: tuple[Segment, ...]
    among: int = 1  # reads that were asked for together, which share the cores
    gathered_once: bool = False  # whether its layer has one use for it, in a `Gather`

    @property
    def selection(self) -> Selection:
        indexes = {
            axis: Index((dim,), positions)
            for dim, segment in enumerate(self.segments)
            for axis, positions in zip(segment.axes, segment.positions, strict=True)
        }
        shape = tuple(segment.length for segment in self.segments)
        return Selection(shape, tuple(indexes[axis] for axis in range(len(indexes))))

    def __call__(self, source: Source, part: Selection | None = None, out: Any = None) -> Any:
        block = read_block(source, part or self.selection, task_width(self.among), out=out)
        if source.dtype.kind == "M" and block.dtype != source.dtype:
            with source.array.location():  # joined to the other blocks, they would wrap around
                raise UnsupportedError(
                    f"Some dates do not fit {source.dtype}, though the first and the last do. Open "
                    "with decode_times=xr.coders.CFDatetimeCoder(use_cftime=True)."
                )
        return block

    def __dask_tokenize__(self) -> object:
        return "read", [segment.name for segment in self.segments]


@dataclass(frozen=True, eq=False)
class PutOff:
    """Stands in for the block of a read that only one `Gather` uses."""

    read: Read
    source: Source

    def take(self, index: Sequence[Positions]) -> Any:
        """Those values of the block."""
        if (part := self._part(index)) is None:
            return _take(self.read(self.source), index)
        return self.read(self.source, part)

    def put(self, flat: Any, which: Sequence[Positions], index: Sequence[Positions]) -> None:
        """Those values of the block, read straight into their places if there is a view of them."""
        if pos.gives_view(which) and (part := self._part(index)):
            self.read(self.source, part, pos.take(flat, which))
        else:
            pos.put(flat, which, self.take(index))

    def _part(self, index: Sequence[Positions]) -> Selection | None:
        """None unless it decodes the same chunks as the whole, so that `explain` stays true."""
        whole, meta = self.read.selection, self.source.array.meta
        part = whole.then(Selection.outer(index))
        same = Plan.of(meta, part.groups).chunk_count == Plan.of(meta, whole.groups).chunk_count
        return part if same else None


def task_width(among: int) -> int:
    """The cores for one of `among` tasks: one, unless they are too few to keep all busy."""
    cores = CORES
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            cores = min(cores, distributed.get_worker().state.nthreads)
    return -(-cores // among)


@dataclass(frozen=True, eq=False)
class Gather:
    """Makes a block of `shape` from others, one for each combination of `pieces`."""

    prototype: Prototype
    shape: tuple[int, ...]
    dims: tuple[int, ...]  # those that the flat block holds, in its order
    pieces: tuple[tuple[tuple[Positions, Positions], ...], ...]  # on each flat axis: (to, from)

    def __call__(self, *blocks: Any) -> Any:
        if isinstance(self.prototype, BuiltinPrototype):
            return self._gather(blocks)
        return self.prototype.from_host(self._gather([*map(self.prototype.to_host, blocks)]))

    def _gather(self, blocks: Sequence[Any]) -> Any:
        shape = tuple(sum(len(which) for which, _ in pieces) for pieces in self.pieces)
        flat = None
        for block, pieces in zip(blocks, product(*self.pieces), strict=True):
            which, inside = [to for to, _ in pieces], [start for _, start in pieces]
            if isinstance(block, PutOff):
                source = block.source
                if len(blocks) > 1 and source.prototype == NUMPY and not source.transform.steps:
                    flat = fresh(shape, source.dtype) if flat is None else flat
                    block.put(flat, which, inside)
                    continue
                block, inside = block.take(inside), [range(len(each)) for each in inside]
            with _device_of(block):
                if len(blocks) == 1:
                    flat = _take(block, inside)
                else:
                    empty = fresh if type(block) is np.ndarray else type(block)
                    flat = empty(shape, block.dtype) if flat is None else flat
                    pos.put(flat, which, pos.take(block, inside))
        with _device_of(flat):
            return unflatten(flat, self.dims, self.shape)


def _take(block: Any, index: Sequence[Positions]) -> Any:
    """As `pos.take`, but a small part is a copy: a view would keep the whole block alive."""
    with _device_of(block):
        part = pos.take(block, index)
        is_view = pos.gives_view(index)
        return part.copy() if is_view and 2 * part.size <= block.size else part


def _device_of(block: Any) -> Any:
    return block.device if is_on_device(block) else nullcontext()
