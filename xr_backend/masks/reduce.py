"""The read loop with a sink that sums under masks, and the same sums of a block in memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.codecs.sharding import WholeShard
from xr_backend.indexing import positions as pos
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Group
from xr_backend.masks.footprint import Footprint, MaskedAxis
from xr_backend.masks.frames import Frames
from xr_backend.masks.totals import Totals
from xr_backend.memory.cuda import allocating, is_on_device
from xr_backend.memory.cuda_prototype import CuPyPrototype
from xr_backend.read.cuda.values import DeviceBatch
from xr_backend.read.host.decoder import HostDecoder
from xr_backend.read.loop import read
from xr_backend.read.plan import Plan, Tile
from xr_backend.read.source import Source
from xr_backend.read.stages import Decoded
from xr_backend.read.transform import Transform
from xr_backend.reduce.fold import Fold

_TILE_ITEMS = 2**19


def can_reduce(source: Source) -> bool:
    """Whether the source's chunks can be summed as they are decoded."""
    meta = source.array.meta
    # A reduction asks for one corner of each chunk, which says nothing of the chunks nested in it.
    nested = isinstance(meta.chain.serializer, WholeShard)
    return (
        not source.transform.steps
        and all(axis.is_regular for axis in meta.chunks)
        and not (nested and source.array.options.missing_chunks in ("warn", "raise"))
    )


def along(source: Source, axis: int, positions: Positions) -> MaskedAxis:
    meta = source.array.meta
    return MaskedAxis(positions, meta.chunks[axis].sizes[0], meta.shards[axis])


@dataclass(frozen=True, eq=False)
class MaskedReduction:
    """The totals of some frames of a source, over some of a footprint's patches."""

    kept: dict[int, Positions]  # along each axis that is not reduced, in order
    wanted: NDArray[np.bool_]  # which of their outer product
    patches: range
    fold: Fold

    def plan(self, source: Source, footprint: Footprint) -> tuple[Plan, Frames]:
        """A read of one corner of each chunk, so that a tile's targets number its chunks."""
        frames = Frames.of([along(source, *item) for item in self.kept.items()], self.wanted)
        reduced = tuple(axis for axis in range(len(source.shape)) if axis not in self.kept)
        corners = footprint.corners[:, self.patches.start : self.patches.stop]
        groups = [Group(reduced, (), tuple(map(pos.compact, corners)))]
        if self.kept:
            groups.append(Group(tuple(self.kept), (), tuple(map(pos.compact, frames.corners))))
        return Plan.of(source.array.meta, sorted(groups, key=lambda group: group.axes)), frames

    def run(self, source: Source, footprint: Footprint, width: int) -> Any:
        """An array of `(frames, regions, planes)`, which is NaN for frames that are not wanted."""
        plan, frames = self.plan(source, footprint)
        arrange = _Arrange(tuple(self.kept), frames.per_chunk, self.patches.start)
        array, prototype = source.array, source.prototype
        if isinstance(prototype, CuPyPrototype):
            from xr_backend.masks.device import DeviceTotals
            from xr_backend.read.cuda.read import read_tiles, runs_on_device

            if runs_on_device(source):
                shape = frames.total, footprint.regions
                with allocating(prototype.device, shape, np.dtype(float)):
                    sums = DeviceTotals(footprint, frames.total, self.fold)

                    def add(batch: DeviceBatch) -> None:
                        for tile, stack in batch.stacks():
                            sums.add(*arrange(tile, stack))

                    read_tiles(source, plan, add, width, whole=True)
                    return sums.result(frames.numbers)
        compiled = array.options.kernels == "compiled"
        totals = Totals(footprint, frames.total, self.fold, compiled=compiled)
        read(array, plan, HostDecoder(array, _TotalsSink(source, totals, arrange)), width=width)
        result = totals.result(frames.numbers)
        return prototype.from_host(result) if isinstance(prototype, CuPyPrototype) else result


def reduce_block(
    block: Any, footprint: Footprint, wanted: NDArray[np.bool_], fold: Fold, compiled: bool
) -> Any:
    """As `MaskedReduction.run`, for a block `(*frames, *cells)`, the footprint's one patch."""
    count = wanted.size
    numbers = pos.compact(np.where(wanted.reshape(-1), np.arange(count), count))
    if not is_on_device(block):
        totals = Totals(footprint, count, fold, compiled=compiled)
        values = np.asarray(block).reshape(*wanted.shape, 1, *footprint.shape)
        totals.add(values, 0, range(1), Transform.identity(values.dtype))
        return totals.result(numbers)

    from xr_backend.masks.device import DeviceTotals

    with block.device:
        sums = DeviceTotals(footprint, count, fold)
        sums.add(block, 0, range(1))
        return sums.result(numbers)


class _Arrange(NamedTuple):
    """Gives a tile's stack as `[*frames, patch, *cells]`, with its first frame and its patches."""

    kept: tuple[int, ...]
    frames_per_chunk: int
    first_patch: int

    def __call__(self, tile: Tile, stack: Any) -> tuple[Any, int, range]:
        runs = tile.runs
        frames_first = 0 in self.kept
        patches = runs[frames_first]
        first = int(runs[not frames_first].target[0]) * self.frames_per_chunk if self.kept else 0
        start = self.first_patch + int(patches.target[0])
        layout = (-1, patches.length) if frames_first else (patches.length, -1)
        order = (
            int(not frames_first),
            *(2 + axis for axis in self.kept),
            int(frames_first),
            *(2 + axis for axis in patches.axes),
        )
        values = stack.reshape(layout + stack.shape[1:]).transpose(order)
        return values, first, range(start, start + patches.length)


class _TotalsSink:
    def __init__(self, source: Source, totals: Totals, arrange: _Arrange) -> None:
        # With nothing to decompress the time goes to the disk, which is faster in long reads.
        self.tile_items = _TILE_ITEMS * (1 if source.array.meta.chain.compressors else 8)
        self._transform, self._totals, self._arrange = source.transform, totals, arrange
        self._skips_holes = source.blank is not None

    def landing(self, tile: Tile) -> None:
        return None

    def take(self, tile: Tile, decoded: Decoded) -> None:
        holes = None
        if decoded.holes is not None and self._skips_holes:
            holes = self._arrange(tile, np.broadcast_to(decoded.holes, decoded.values.shape))[0]
        self._totals.add(*self._arrange(tile, decoded.values), self._transform, holes)
