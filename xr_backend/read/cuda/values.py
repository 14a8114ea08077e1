"""Tiles' values once they are on the device, and how they become a source's."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing.positions import as_array
from xr_backend.memory.cuda import load_cupy
from xr_backend.memory.pinned import send
from xr_backend.read.cuda.place import Box, Rule, Walk, place, rule_of
from xr_backend.read.plan import Tile
from xr_backend.read.source import Source


class Values(NamedTuple):
    """A tile's raw values."""

    tile: Tile
    address: int
    strides: Sequence[int] | None  # of its whole stack; None if only the wanted values are there
    holes: NDArray[np.bool_] | None  # broadcastable to the stack


@dataclass(frozen=True)
class DeviceBatch:
    """Tiles on the device. Valid only during the call that is given them."""

    source: Source
    dtype: np.dtype  # of the raw values, in the byte order that they have
    tiles: Sequence[Values]

    def put(self, flat: Any) -> None:
        """Transform the wanted values into their places in a flat block."""
        self._place(
            self.tiles, [Box.of(flat, each.tile.target) for each in self.tiles], _wanted_box
        )

    def stacks(self) -> Iterator[tuple[Tile, Any]]:
        """Each tile and all of its chunks, transformed, as a CuPy array. The read is `whole`."""
        for each in self.tiles:
            stack = load_cupy().empty(each.tile.stack_shape, self.source.dtype)
            self._place([each], [Box.of(stack)], _whole_box)
            yield each.tile, stack

    def _place(self, tiles: Sequence[Values], targets: list[Box], box: _Finder) -> None:
        raw = [
            dense_box(address, wanted_shape(tile), self.dtype.itemsize)
            if strides is None
            else box(tile, address, strides)
            for tile, address, strides, _ in tiles
        ]
        convert(zip(raw, targets, strict=True), self.source, self.dtype)
        holed = [
            (tile, np.asarray(holes, order="C"), target)
            for (tile, _, _, holes), target in zip(tiles, targets, strict=True)
            if holes is not None
        ]
        if holed and (blank := self.source.blank) is not None:
            masks = send(np.concatenate([holes.ravel() for _, holes, _ in holed]))
            address, moves = masks.data.ptr, []
            for tile, holes, target in holed:
                strides = np.broadcast_to(holes, tile.stack_shape).strides
                moves.append((box(tile, address, strides), target))
                address += holes.size
            place(moves, Rule.filling(np.array(blank, self.source.dtype), masked=True))


DeviceSink = Callable[[DeviceBatch], None]
"""Takes one batch at a time, from any thread, and queues its work on the stream that is current."""

_Finder = Callable[[Tile, int, Sequence[int]], Box]
"""Gives some values of a tile's stack, from its address and strides."""


def convert(moves: Iterable[tuple[Box, Box]], source: Source, stored: np.dtype) -> None:
    """Queue the source's transform, of raw values that are in the byte order of `stored`."""
    rule = rule_of(source.transform, stored)
    assert rule is not None
    place(moves, rule)


def wanted_shape(tile: Tile) -> tuple[int, ...]:
    return tuple(map(len, tile.target))


def dense_strides(shape: Sequence[int], itemsize: int) -> list[int]:
    return [math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape))]


def dense_box(address: int, shape: Sequence[int], itemsize: int) -> Box:
    return _strided_box(shape, address, dense_strides(shape, itemsize))


def _strided_box(shape: Sequence[int], address: int, strides: Sequence[int]) -> Box:
    return Box(address, list(map(Walk, map(range, shape), strides)))


def _whole_box(tile: Tile, address: int, strides: Sequence[int]) -> Box:
    return _strided_box(tile.stack_shape, address, strides)


def _wanted_box(tile: Tile, address: int, strides: Sequence[int]) -> Box:
    """The wanted values within the tile's stack, which has these strides."""
    walks = []
    chunk_strides = dense_strides([run.length for run in tile.runs], strides[0])
    for run, chunk_stride in zip(tile.runs, chunk_strides, strict=True):
        first, *others = (strides[1 + axis] for axis in run.axes)
        walk = Walk(run.inside[0], first, run.sizes[0], chunk_stride)
        if others:
            rest = sum(as_array(p) * n for p, n in zip(run.inside[1:], others, strict=True))
            walk = Walk(walk.offsets(as_array(walk.positions)) + rest, 1)
        walks.append(walk)
    return Box(address, walks)
