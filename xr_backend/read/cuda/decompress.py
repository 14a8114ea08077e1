"""The sink for chunks that are still compressed: nvCOMP decodes them, a batch at a time."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.errors import CorruptDataError
from xr_backend.memory.cuda import load_cupy
from xr_backend.memory.lane import Lane, Turn
from xr_backend.read.cuda.batches import Batch, BatchingSink, aligned
from xr_backend.read.cuda.frames import Frames, Framing
from xr_backend.read.cuda.nvcomp import Decompressor
from xr_backend.read.cuda.place import Rule, place
from xr_backend.read.cuda.upload import UploadSink
from xr_backend.read.cuda.values import Take, Values, dense_box, stack_box
from xr_backend.read.plan import Tile
from xr_backend.read.source import Source
from xr_backend.read.stages import Decoded
from xr_backend.runtime import tally

BATCH_BYTES = 64 * 2**20  # once decoded; zstd needs three times as much again in scratch


class _Staged(NamedTuple):
    tile: Tile
    stride: int  # between the chunks of its stack
    entries: NDArray[np.int64]  # as nvCOMP takes them, with addresses from the batch's start
    start: int  # of its stack
    holes: NDArray[np.bool_] | None


class DecompressSink(BatchingSink):
    """Takes `Frames`, and leaves to an `UploadSink` the tiles that the host had to decode."""

    def __init__(
        self,
        source: Source,
        framing: Framing,
        lane: Lane,
        take: Take,
        nbytes: int,
    ) -> None:
        super().__init__(lane, take, min(BATCH_BYTES // 2, 2 * nbytes), BATCH_BYTES)
        self._source, self._array, self._framing = source, source.array, framing
        self._nvcomp = Decompressor(framing.format)
        self._host = UploadSink(source, lane, take, nbytes)
        self.tile_items = max(1, BATCH_BYTES // framing.dtype.itemsize)

    def landing(self, tile: Tile) -> None:
        return None

    def take(self, tile: Tile, decoded: Decoded) -> None:
        if not isinstance(decoded.values, Frames):
            return self._host.take(tile, decoded)
        frames = decoded.values.present
        chunk_bytes = math.prod(tile.chunk_shape) * self._framing.dtype.itemsize
        stride = aligned(chunk_bytes, self._nvcomp.output_alignment)
        spaces = [aligned(len(frame), self._nvcomp.input_alignment) for frame in frames.values()]
        size, weight = sum(spaces), aligned(tile.count * stride)

        batch = self._borrow(size, weight)
        start, memory, entries = batch.weight, batch.buffer.data, []
        at, _ = batch.reserve(size, weight)
        for (number, frame), space in zip(frames.items(), spaces, strict=True):
            memory[at : at + len(frame)] = frame
            entries.append((at, len(frame), start + number * stride, chunk_bytes))
            at += space
        table = np.array(entries, np.int64).reshape(-1, 4)
        batch.items.append(_Staged(tile, stride, table, start, decoded.holes))
        self._give_back(batch)

    def flush(self) -> None:
        super().flush()
        self._host.flush()

    def _send(self, batch: Batch) -> None:
        dtype = self._framing.dtype
        with self._lane.turn() as turn:
            frames = turn.upload(batch.buffer[: batch.used])
            stacks = load_cupy().empty(batch.weight, np.uint8)
            if any(item.holes is not None for item in batch.items):
                box = dense_box(stacks.data.ptr, [batch.weight // dtype.itemsize], dtype.itemsize)
                place(box, box, Rule.filling(np.asarray(self._array.meta.fill).astype(dtype)))
            self._decompress(turn, batch.items, frames, stacks)
            for tile, stride, _, start, holes in batch.items:
                strides = stride, *self._framing.strides(tile.chunk_shape)
                box = stack_box(tile, stacks.data.ptr + start, strides)
                self._take(Values(tile, self._source, box, dtype, holes))

    def _decompress(self, turn: Turn, items: list[_Staged], frames: Any, stacks: Any) -> None:
        entries = np.concatenate([item.entries for item in items])
        entries += frames.data.ptr, 0, stacks.data.ptr, 0

        def failed(entry: int, reason: str) -> None:
            owners = [item.tile for item in items for _ in item.entries]
            with self._array.location(self._array.key(owners[entry].cell)):
                raise CorruptDataError(
                    f"nvCOMP could not decode a chunk ({reason}). Copy or write this object "
                    "again. To learn what is damaged, read it with decompress='host'."
                )

        if len(entries):
            self._nvcomp.decompress(turn, entries, failed)
            tally.add(chunks_decoded=len(entries))
