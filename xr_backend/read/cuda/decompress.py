"""The decoder that uploads chunks still compressed, for nvCOMP to decode a batch at a time."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.errors import CorruptDataError
from xr_backend.memory.cuda import load_cupy
from xr_backend.memory.stream import ReadStream, Submission
from xr_backend.read.cuda.batches import Batch, Batching, aligned
from xr_backend.read.cuda.framing import Framing
from xr_backend.read.cuda.nvcomp import Decompressor
from xr_backend.read.cuda.place import Rule, place
from xr_backend.read.cuda.values import DeviceSink, Values, dense_box
from xr_backend.read.host.decoder import HostDecoder
from xr_backend.read.plan import Tile
from xr_backend.read.source import Source
from xr_backend.read.stages import Decoder, Part, Pieces
from xr_backend.runtime import tally

BATCH_BYTES = 64 * 2**20  # once decoded; zstd needs three times as much again in scratch
_JOINED_BYTES = 2**14  # larger frames are copied without the GIL


class _Staged(NamedTuple):
    tile: Tile
    stride: int  # between the chunks of its stack
    entries: NDArray[np.int64]  # as nvCOMP takes them, with addresses from the batch's start
    start: int  # of its stack
    holes: NDArray[np.bool_] | None


class NvcompDecoder(Batching, Decoder):
    """Leaves to the `host`'s decoder any tile that has an unusual chunk."""

    def __init__(
        self,
        source: Source,
        framing: Framing,
        stream: ReadStream,
        sink: DeviceSink,
        nbytes: int,
        host: HostDecoder,
    ) -> None:
        super().__init__(min(BATCH_BYTES // 2, 2 * nbytes), BATCH_BYTES)
        self._source, self._array, self._framing = source, source.array, framing
        self._stream, self._sink, self._host = stream, sink, host
        self._nvcomp = Decompressor(framing.format)
        self.tile_items = max(1, BATCH_BYTES // framing.dtype.itemsize)

    def decode(self, tile: Tile, pieces: Pieces | Part, version: Hashable | None) -> None:
        assert isinstance(pieces, Pieces)  # nvCOMP's codecs have no parts
        chunk_bytes = math.prod(tile.chunk_shape) * self._framing.dtype.itemsize
        frames = self._framing.frames([p for p in pieces.tolist() if p is not None], chunk_bytes)
        if frames is None:
            return self._host.decode(tile, pieces, version)
        holes = pieces.holes(len(tile.cell)) if len(frames) < tile.count else None
        self._host.holes.see(tile, holes)
        numbers = np.arange(tile.count) if holes is None else np.flatnonzero(~holes)
        stride = aligned(chunk_bytes, self._nvcomp.output_alignment)
        sizes = np.fromiter(map(len, frames), np.int64, len(frames))
        spaces = sizes + -sizes % self._nvcomp.input_alignment
        size, weight = int(spaces.sum()), aligned(tile.count * stride)

        batch = self._borrow(size, weight)
        start = batch.weight
        at, room = batch.reserve(size, weight)
        _join(frames, spaces - sizes, room)
        entries = np.empty((len(frames), 4), np.int64)
        entries[:, 0], entries[:, 1] = at + spaces.cumsum() - spaces, sizes
        entries[:, 2], entries[:, 3] = start + numbers * stride, chunk_bytes
        batch.items.append(_Staged(tile, stride, entries, start, holes))
        self._give_back(batch)

    def flush(self) -> None:
        super().flush()
        self._host.flush()

    def _send(self, batch: Batch) -> None:
        dtype = self._framing.dtype
        with self._stream.submit() as submission:
            frames = submission.upload(batch.buffer[: batch.used])
            stacks = load_cupy().empty(batch.weight, np.uint8)
            if any(item.holes is not None for item in batch.items):
                box = dense_box(stacks.data.ptr, [batch.weight // dtype.itemsize], dtype.itemsize)
                place(box, box, Rule.filling(np.asarray(self._array.meta.fill).astype(dtype)))
            self._decompress(submission, batch.items, frames, stacks)
            for tile, stride, _, start, holes in batch.items:
                strides = stride, *self._framing.strides(tile.chunk_shape)
                address = stacks.data.ptr + start
                self._sink(Values(tile, self._source, address, strides, dtype, holes))

    def _decompress(
        self, submission: Submission, items: list[_Staged], frames: Any, stacks: Any
    ) -> None:
        entries = np.concatenate([item.entries for item in items])
        entries += frames.data.ptr, 0, stacks.data.ptr, 0

        def failed(entry: int, reason: str) -> None:
            item, row = [(item, row) for item in items for row in item.entries][entry]
            cell = item.tile.object_cell(self._array.meta, (row[2] - item.start) // item.stride)
            with self._array.location(self._array.key(cell)):
                raise CorruptDataError(
                    f"nvCOMP could not decode a chunk ({reason}). Copy or write this object "
                    "again. To learn what is damaged, read it with decompress='host'."
                )

        if len(entries):
            self._nvcomp.decompress(submission, entries, failed)
            tally.add(chunks_decoded=len(entries))


def _join(frames: list[Any], gaps: NDArray[np.int64], room: NDArray[np.uint8]) -> None:
    """Copy the frames into `room`, with a gap of so many bytes after each."""
    if gaps.any():
        pairs = zip(frames, map(bytes, gaps.tolist()), strict=True)
        frames = [part for pair in pairs for part in pair]
    if len(room) <= _JOINED_BYTES * len(frames):
        room.data[:] = b"".join(frames)
    else:
        np.concatenate([np.frombuffer(frame, np.uint8) for frame in frames], out=room)
