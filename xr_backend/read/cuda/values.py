"""A tile's values once they are on the device, and how they become a source's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing.positions import as_array
from xr_backend.memory.cuda import load_cupy
from xr_backend.read.cuda.place import Box, Rule, Walk, place, rule_of, send
from xr_backend.read.plan import Tile
from xr_backend.read.source import Source


@dataclass(frozen=True)
class Values:
    """What is wanted of a tile. Valid only during the call that is given it."""

    tile: Tile
    source: Source
    box: Box
    dtype: np.dtype  # of what is in the box
    holes: NDArray[np.bool_] | None  # broadcastable to the tile's stack

    def put(self, flat: Any) -> None:
        """Unpack them into their places in a flat block."""
        self._place(Box.of(flat, self.tile.target))

    def unpacked(self) -> Any:
        """Them alone, unpacked, as a CuPy array with an axis for each of the tile's runs."""
        block = load_cupy().empty(wanted_shape(self.tile), self.source.dtype)
        self._place(Box.of(block))
        return block

    def _place(self, target: Box) -> None:
        convert(self.box, target, self.source, self.dtype)
        if self.holes is not None and (blank := self.source.blank) is not None:
            rule = Rule.filling(np.array(blank, self.source.dtype), masked=True)
            holes, tile = np.asarray(self.holes, order="C"), self.tile
            strides = np.broadcast_to(holes, (tile.count, *tile.chunk_shape)).strides
            mask = send(holes)
            place(stack_box(tile, mask.data.ptr, strides), target, rule)


Take = Callable[[Values], None]


def convert(raw: Box, target: Box, source: Source, stored: np.dtype) -> None:
    """Queue the source's transform, of raw values that are in the byte order of `stored`."""
    rule = rule_of(source.transform, stored)
    assert rule is not None
    place(raw, target, rule)


def wanted_shape(tile: Tile) -> tuple[int, ...]:
    return tuple(map(len, tile.target))


def dense_strides(shape: Sequence[int], itemsize: int) -> list[int]:
    return [math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape))]


def dense_box(address: int, shape: Sequence[int], itemsize: int) -> Box:
    return Box(address, list(map(Walk, map(range, shape), dense_strides(shape, itemsize))))


def stack_box(tile: Tile, address: int, strides: Sequence[int]) -> Box:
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
