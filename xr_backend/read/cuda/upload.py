"""The host's sink that takes decoded chunks on to a sink on the device."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.memory.stream import ReadStream
from xr_backend.read.cuda.batches import Batch, Batching
from xr_backend.read.cuda.values import DeviceSink, Values, dense_strides, wanted_shape
from xr_backend.read.host import stacks
from xr_backend.read.plan import Tile
from xr_backend.read.source import Source
from xr_backend.read.stages import Decoded

BATCH_BYTES = 8 * 2**20


class _Staged(NamedTuple):
    tile: Tile
    start: int
    holes: NDArray[np.bool_] | None


class Uploader(Batching):
    """Uploads the wanted values, still packed, or else the `whole` of each chunk."""

    def __init__(
        self, source: Source, stream: ReadStream, sink: DeviceSink, nbytes: int, whole: bool
    ) -> None:
        super().__init__(min(BATCH_BYTES, 2 * nbytes), BATCH_BYTES)
        self._source, self._stream, self._sink, self._whole = source, stream, sink, whole
        self._dtype = source.array.meta.dtype
        self.tile_items = max(1, BATCH_BYTES // 4 // self._dtype.itemsize)
        self._landings: dict[int, tuple[Batch, int, NDArray[np.uint8]]] = {}

    def landing(self, tile: Tile) -> NDArray[np.uint8] | None:
        if self._stack_shape(tile) is None:
            return None
        self._landings[id(tile)] = reserved = self._reserve(tile)
        return reserved[2]

    def take(self, tile: Tile, decoded: Decoded) -> None:
        reserved = self._landings.pop(id(tile), None)
        batch, start, room = reserved or self._reserve(tile)
        values = decoded.values
        if self._stack_shape(tile) is None:
            values = stacks.wanted_values(tile, values)
        if not np.may_share_memory(values, room):  # if so, it was decoded in its landing
            room.view(self._dtype).reshape(values.shape)[...] = values
        batch.items.append(_Staged(tile, start, decoded.holes))
        self._give_back(batch)

    def _stack_shape(self, tile: Tile) -> tuple[int, ...] | None:
        """None unless the tile crosses as the stack that it is."""
        return (tile.count, *tile.chunk_shape) if self._whole or tile.is_whole else None

    def _reserve(self, tile: Tile) -> tuple[Batch, int, NDArray[np.uint8]]:
        size = math.prod(self._stack_shape(tile) or wanted_shape(tile)) * self._dtype.itemsize
        batch = self._borrow(size, size)
        return batch, *batch.reserve(size, size)

    def _send(self, batch: Batch) -> None:
        with self._stream.submit() as submission:
            data = submission.upload(batch.buffer[: batch.used])
            for tile, start, holes in batch.items:
                shape, address = self._stack_shape(tile), data.data.ptr + start
                strides = None if shape is None else dense_strides(shape, self._dtype.itemsize)
                self._sink(Values(tile, self._source, address, strides, self._dtype, holes))
