"""The sink for chunks that were decoded on the host."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.memory.lane import Lane
from xr_backend.read.cuda.batches import Batch, BatchingSink
from xr_backend.read.cuda.values import (
    Take,
    Values,
    dense_box,
    dense_strides,
    stack_box,
    wanted_shape,
)
from xr_backend.read.host import stacks
from xr_backend.read.plan import Tile
from xr_backend.read.source import Source
from xr_backend.read.stages import Decoded

BATCH_BYTES = 8 * 2**20


class _Staged(NamedTuple):
    tile: Tile
    start: int
    holes: NDArray[np.bool_] | None


class UploadSink(BatchingSink):
    """Uploads the wanted values, still packed. A whole tile crosses as the stack that it is."""

    def __init__(self, source: Source, lane: Lane, take: Take, nbytes: int) -> None:
        super().__init__(lane, take, min(BATCH_BYTES, 2 * nbytes), BATCH_BYTES)
        self._source, self._dtype = source, source.array.meta.dtype
        self.tile_items = max(1, BATCH_BYTES // 4 // self._dtype.itemsize)
        self._landings: dict[int, tuple[Batch, int, NDArray[np.uint8]]] = {}

    def landing(self, tile: Tile) -> NDArray[np.uint8] | None:
        if not tile.is_whole:
            return None
        self._landings[id(tile)] = reserved = self._reserve(tile)
        return reserved[2]

    def take(self, tile: Tile, decoded: Decoded) -> None:
        reserved = self._landings.pop(id(tile), None)
        batch, start, room = reserved or self._reserve(tile)
        values = decoded.values if tile.is_whole else stacks.wanted_values(tile, decoded.values)
        if not np.may_share_memory(values, room):  # if so, it was decoded in its landing
            room.view(self._dtype).reshape(values.shape)[...] = values
        batch.items.append(_Staged(tile, start, decoded.holes))
        self._give_back(batch)

    def _reserve(self, tile: Tile) -> tuple[Batch, int, NDArray[np.uint8]]:
        size = math.prod(wanted_shape(tile)) * self._dtype.itemsize
        batch = self._borrow(size, size)
        return batch, *batch.reserve(size, size)

    def _send(self, batch: Batch) -> None:
        itemsize = self._dtype.itemsize
        with self._lane.turn() as turn:
            data = turn.upload(batch.buffer[: batch.used])
            for tile, start, holes in batch.items:
                address = data.data.ptr + start
                if tile.is_whole:
                    strides = dense_strides((tile.count, *tile.chunk_shape), itemsize)
                    box = stack_box(tile, address, strides)
                else:
                    box = dense_box(address, wanted_shape(tile), itemsize)
                self._take(Values(tile, self._source, box, self._dtype, holes))
