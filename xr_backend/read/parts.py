"""Which chunks to read only a part of, and which of their bytes. Pure: it makes no request."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.catalog.stored import StoredArray
from xr_backend.codecs.blosc import Blosc
from xr_backend.codecs.blosc_blocks import Span, blocks_touched, usual_blocksize
from xr_backend.indexing import positions as pos
from xr_backend.indexing.positions import Positions
from xr_backend.read.plan import Plan, Run, Tile

_LEAST_GAP = 32 * 2**10  # copying this much takes as long as Python does to skip it
_LEAST_SAVED = 256 * 2**10  # likewise, for all that a part adds
_BARE = 4  # times as much must be saved of bytes that are only copied, and not decompressed
_MOST_KNOWN = 1024
_GAPS_A_TRIP = 4  # a round trip that nothing overlaps costs more than one more request


@dataclass(frozen=True)
class Parting:
    """For one plan, of chunks that are Blosc frames or not compressed, and have no checksum."""

    meta: ArrayMeta
    blosc: Blosc | None
    gap: int  # the unwanted bytes that are cheaper to read than to skip
    least_saved: int
    skips_padding: bool = True  # whether it is a gain to skip what lies past the array's end
    # Neighbouring chunks mostly have the same values wanted. Each keeps its tile's arrays alive.
    _known: dict[Hashable, tuple[list[Span], Tile]] = field(default_factory=dict)

    @classmethod
    def of(cls, array: StoredArray, plan: Plan | None = None) -> Parting | None:
        """None if the plan wants most of its chunks, or if the array's are only ever read whole."""
        meta, store, chain = array.meta, array.store, array.meta.chain
        gap, largest = max(_LEAST_GAP, store.max_gap), array.largest_chunk
        least = max(_LEAST_SAVED, _GAPS_A_TRIP * store.max_gap) * (4 if store.checks_ranges else 1)
        if largest < least or array.options.chunk_cache or not chain.is_strided:
            return None
        if plan is not None and 2 * plan.wanted_items > plan.decoded_items:
            return None
        # Characters are checked as they are decoded, and so would be those that never were.
        if meta.dtype.kind not in "biufcmMS" or (store.checks_objects and meta.sharding is None):
            return None
        match chain.decompressors:
            case ():
                least = max(least, _BARE * _LEAST_SAVED)
                return cls(meta, None, gap, least) if largest >= least else None
            case (Blosc() as blosc,) if largest - usual_blocksize(blosc, largest) >= least:
                return cls(meta, blosc, gap, least, not store.remote)  # it compresses to nothing
        return None

    def split(self, tile: Tile) -> tuple[list[Tile], list[Tile]]:
        """The same chunks as tiles to read whole, and as tiles of one chunk to read a part of."""
        if self._is_mostly_wanted(tile):
            return [tile], []
        whole: list[Tile] = []
        parted: list[Tile] = []
        for chunk in tile.cut(1):
            (whole if self.part_size(chunk) is None else parted).append(chunk)
        return (whole, parted) if parted else ([tile], [])

    def chunk_size(self, tile: Tile) -> int:
        return math.prod(tile.chunk_shape) * self.meta.dtype.itemsize

    def part_size(self, chunk: Tile) -> int | None:
        """The bytes that the chunk's part is expected to decode to. None if all are better read."""
        if self._is_mostly_wanted(chunk):
            return None
        whole = self.chunk_size(chunk)
        if self.blosc is None:
            spans = self.wanted(chunk, self.gap)
            size = sum(stop - start for start, stop in spans)
            cost = size + self.gap * (len(spans) - 1)
        else:
            block = usual_blocksize(self.blosc, whole)
            numbers = blocks_touched(self.wanted(chunk, block), block)
            cost = size = block * (len(numbers) - 1) + min(block, whole - block * numbers[-1])
        return size if 2 * cost <= whole and whole - cost >= self.least_saved else None

    def wanted(self, chunk: Tile, gap: int) -> list[Span]:
        """The decoded bytes that hold the wanted values, in spans at least `gap` bytes apart."""
        key = gap, chunk.chunk_shape, *[_name(each) for run in chunk.runs for each in run.inside]
        if (known := self._known.get(key)) is None:
            if len(self._known) > _MOST_KNOWN:
                self._known.clear()
            itemsize, strides = self.meta.dtype.itemsize, self.meta.chain.strides(chunk.chunk_shape)
            spans = [(0, itemsize)]
            for run in sorted(chunk.runs, key=lambda run: min(strides[axis] for axis in run.axes)):
                spans = _repeated(spans, _offsets(run, strides, itemsize), gap)
            known = self._known[key] = spans, chunk
        return known[0]

    def _is_mostly_wanted(self, tile: Tile) -> bool:
        held = tile.items
        if not self.skips_padding:
            held = math.prod([self._in_bounds(run) for run in tile.runs])
        return 2 * math.prod([len(target) for target in tile.target]) > held

    def _in_bounds(self, run: Run) -> int:
        """The points of the run's chunks that lie within the array."""
        counts: Any = 1
        for axis, cell, size, numbers in zip(
            run.axes, run.cell, run.sizes, run.chunks, strict=True
        ):
            left = self.meta.shape[axis] - self.meta.shards[axis].start(cell)
            counts = counts * np.minimum(size, left - pos.as_array(numbers) * size)
        return int(counts.sum())


def decoded_bytes(array: StoredArray, plan: Plan) -> int:
    """What reading the plan's wanted values is expected to decode."""
    total = plan.decoded_items * array.meta.dtype.itemsize
    if parting := Parting.of(array, plan):
        for tile in plan:
            for chunk in parting.split(tile)[1]:
                total -= parting.chunk_size(chunk) - (parting.part_size(chunk) or 0)
    return total


def _name(positions: Positions) -> Hashable:
    return positions if isinstance(positions, range) else id(positions)


def _offsets(run: Run, strides: tuple[int, ...], itemsize: int) -> Positions:
    """Those of the run's points in its one chunk, in bytes and in ascending order."""
    steps = [strides[axis] * itemsize for axis in run.axes]
    if len(steps) == 1 and isinstance(run.inside[0], range):
        inside = pos.distinct(run.inside[0])
        return pos.pick(range(0, run.sizes[0] * steps[0], steps[0]), inside)
    return np.unique(sum(pos.as_array(p) * n for p, n in zip(run.inside, steps, strict=True)))


def _repeated(spans: list[Span], offsets: Positions, gap: int) -> list[Span]:
    """The spans moved by each of the offsets, and joined where they are less than `gap` apart."""
    if len(spans) == 1 and isinstance(offsets, range):
        ((start, stop),) = spans
        if len(offsets) == 1 or offsets.step - (stop - start) < gap:
            return [(start + offsets[0], stop + offsets[-1])]
    moved = np.add.outer(pos.as_array(offsets), spans).reshape(-1, 2)
    starts, stops = moved[moved[:, 0].argsort()].T
    stops = np.maximum.accumulate(stops)
    breaks = np.flatnonzero(starts[1:] - stops[:-1] >= gap)
    firsts, lasts = starts[np.append(0, breaks + 1)], stops[np.append(breaks, -1)]
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))
