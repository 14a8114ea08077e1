"""The host's sink that takes decoded chunks on to a sink on the device."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.memory.cuda import load_cupy
from xr_backend.memory.stream import ReadStream, Submission
from xr_backend.read.cuda.batches import Batching, Room, upload
from xr_backend.read.cuda.values import (
    DeviceBatch,
    DeviceSink,
    Values,
    dense_strides,
    wanted_shape,
)
from xr_backend.read.host import stacks
from xr_backend.read.plan import Tile
from xr_backend.read.source import Source
from xr_backend.read.stages import Decoded

BATCH_BYTES = 8 * 2**20


class _Staged(NamedTuple):
    tile: Tile
    room: Room
    holes: NDArray[np.bool_] | None


class Uploader(Batching[_Staged]):
    """Uploads the wanted values, still packed, or else the `whole` of each chunk."""

    def __init__(
        self, source: Source, stream: ReadStream, sink: DeviceSink, nbytes: int, whole: bool
    ) -> None:
        super().__init__(stream, 2 * nbytes, BATCH_BYTES)
        self._source, self._sink, self._whole = source, sink, whole
        self._dtype = source.array.meta.dtype
        self.tile_items = max(1, BATCH_BYTES // 4 // self._dtype.itemsize)
        self._landings: dict[int, Room] = {}

    def landing(self, tile: Tile) -> NDArray[np.uint8] | None:
        if self._stack_shape(tile) is None:
            return None
        room = self._landings[id(tile)] = self._reserve(size := self._size(tile))
        return room.content[:size]

    def take(self, tile: Tile, decoded: Decoded) -> None:
        size, values = self._size(tile), decoded.values
        room = self._landings.pop(id(tile), None) or self._reserve(size)
        if self._stack_shape(tile) is None:
            values = stacks.wanted_values(tile, values)
        if not np.may_share_memory(values, room.content):  # if so, it was decoded in its landing
            room.content[:size].view(self._dtype).reshape(values.shape)[...] = values
        self._add(_Staged(tile, room, decoded.holes), room.size)

    def _stack_shape(self, tile: Tile) -> tuple[int, ...] | None:
        """None unless the tile crosses as the stack that it is."""
        return tile.stack_shape if self._whole or tile.is_whole else None

    def _size(self, tile: Tile) -> int:
        return math.prod(self._stack_shape(tile) or wanted_shape(tile)) * self._dtype.itemsize

    def _queue(self, items: list[_Staged], submission: Submission) -> None:
        rooms, tiles = [item.room for item in items], []
        data = load_cupy().empty(sum([room.size for room in rooms]), np.uint8)
        for (tile, _, holes), address in zip(items, upload(rooms, data.data), strict=True):
            shape = self._stack_shape(tile)
            strides = None if shape is None else dense_strides(shape, self._dtype.itemsize)
            tiles.append(Values(tile, address, strides, holes))
        submission.follow()
        self._sink(DeviceBatch(self._source, self._dtype, tiles))
