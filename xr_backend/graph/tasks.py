"""What our Dask tasks run."""

from __future__ import annotations

import sys
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from dask._task_spec import Task

from xr_backend.arrays import positions as pos
from xr_backend.arrays.positions import Positions
from xr_backend.arrays.selection import Index, Selection, unflatten
from xr_backend.arrays.source import Source
from xr_backend.arrays.threads import CORES
from xr_backend.errors import UnsupportedError
from xr_backend.graph.covers import Segment
from xr_backend.memory.cuda import is_on_device
from xr_backend.memory.prototype import BuiltinPrototype, Prototype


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

    @property
    def selection(self) -> Selection:
        indexes = {
            axis: Index((dim,), positions)
            for dim, segment in enumerate(self.segments)
            for axis, positions in zip(segment.axes, segment.positions, strict=True)
        }
        shape = tuple(segment.length for segment in self.segments)
        return Selection(shape, tuple(indexes[axis] for axis in range(len(indexes))))

    def __call__(self, source: Source) -> Any:
        block = source.read(self.selection, task_width(self.among))
        if source.dtype.kind == "M" and block.dtype != source.dtype:
            with source.array.location():  # joined to the other blocks, they would wrap around
                raise UnsupportedError(
                    f"Some dates do not fit {source.dtype}, though the first and the last do. Open "
                    "with decode_times=xr.coders.CFDatetimeCoder(use_cftime=True)."
                )
        return block

    def __dask_tokenize__(self) -> object:
        return "read", [segment.name for segment in self.segments]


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
        if not isinstance(self.prototype, BuiltinPrototype):
            values = self._gather([self.prototype.to_host(block) for block in blocks])
            return self.prototype.from_host(values)
        with blocks[0].device if is_on_device(blocks[0]) else nullcontext():
            return self._gather(list(blocks))

    def _gather(self, blocks: list[Any]) -> Any:
        first = blocks[0]
        if len(blocks) == 1:
            index = [inside for ((_, inside),) in self.pieces]
            flat = pos.take(first, index)
            if 2 * flat.size <= first.size and all(isinstance(each, range) for each in index):
                flat = flat.copy()  # a view would keep the whole read alive
        else:
            shape = tuple(sum(len(which) for which, _ in pieces) for pieces in self.pieces)
            flat = type(first)(shape, first.dtype)
            for block, pieces in zip(blocks, product(*self.pieces), strict=True):
                which, inside = zip(*pieces, strict=True)
                pos.put(flat, which, pos.take(block, inside))
        return unflatten(flat, self.dims, self.shape)
