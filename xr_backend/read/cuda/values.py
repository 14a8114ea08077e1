"""A tile's values once they are on the device, and how they become a source's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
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
    """A tile's raw values. Valid only during the call that is given them."""

    tile: Tile
    source: Source
    address: int
    strides: Sequence[int] | None  # of its whole stack; None if only the wanted values are there
    dtype: np.dtype  # in the byte order that they have
    holes: NDArray[np.bool_] | None  # broadcastable to the stack

    def put(self, flat: Any) -> None:
        """Transform the wanted values into their places in a flat block."""
        tile = self.tile
        if self.strides is None:
            raw = dense_box(self.address, wanted_shape(tile), self.dtype.itemsize)
        else:
            raw = _wanted_box(tile, self.address, self.strides)
        self._place(raw, Box.of(flat, tile.target), partial(_wanted_box, tile))

    def stack(self) -> Any:
        """All of the tile's chunks, transformed, as a CuPy array. The read must be `whole`."""
        assert self.strides is not None
        shape = self.tile.count, *self.tile.chunk_shape
        stack, box = load_cupy().empty(shape, self.source.dtype), partial(_strided_box, shape)
        self._place(box(self.address, self.strides), Box.of(stack), box)
        return stack

    def _place(self, raw: Box, target: Box, box: Callable[[int, Sequence[int]], Box]) -> None:
        """`box` finds the values that `raw` holds in any stack, given its address and strides."""
        convert(raw, target, self.source, self.dtype)
        if self.holes is not None and (blank := self.source.blank) is not None:
            holes, tile = np.asarray(self.holes, order="C"), self.tile
            strides = np.broadcast_to(holes, (tile.count, *tile.chunk_shape)).strides
            mask, rule = send(holes), Rule.filling(np.array(blank, self.source.dtype), masked=True)
            place(box(mask.data.ptr, strides), target, rule)


DeviceSink = Callable[[Values], None]
"""Takes each tile once, from any thread, and queues its work on the stream that is current."""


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
    return _strided_box(shape, address, dense_strides(shape, itemsize))


def _strided_box(shape: Sequence[int], address: int, strides: Sequence[int]) -> Box:
    return Box(address, list(map(Walk, map(range, shape), strides)))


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
