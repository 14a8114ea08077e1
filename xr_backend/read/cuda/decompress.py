"""The decoder that uploads chunks still compressed, for the device to decode a batch at a time."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Hashable
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.errors import CorruptDataError
from xr_backend.kernels import native
from xr_backend.memory.cuda import load_cupy
from xr_backend.memory.stream import ReadStream, Submission
from xr_backend.read.cuda import nvcomp
from xr_backend.read.cuda.batches import ALIGNMENT, Batching, Room, aligned
from xr_backend.read.cuda.framing import Framing
from xr_backend.read.cuda.place import Rule, place
from xr_backend.read.cuda.streams import Layout, Streams, room_needed, stage
from xr_backend.read.cuda.values import DeviceBatch, DeviceSink, Values, dense_box
from xr_backend.read.cuda.work import Failures, NoScratch, Work, scratch_size
from xr_backend.read.host.decoder import HostDecoder
from xr_backend.read.plan import Tile
from xr_backend.read.source import Source
from xr_backend.read.stages import Decoder, Part, Pieces
from xr_backend.runtime import tally

BATCH_BYTES = 512 * 2**20  # of device memory: stored bytes, decoded ones twice, and nvCOMP's own
_TILES_A_BATCH = 32  # larger tiles take less of the GIL, and smaller ones fill a batch better
_MOST_CHUNKS = 2**14  # in a tile, since zstd takes 7 kB of scratch for each, however small


class _Staged(NamedTuple):
    tile: Tile
    room: Room
    streams: Streams
    stride: int  # between the chunks of its stack
    span: range  # the bytes of its stack that the device holds
    holes: NDArray[np.bool_] | None


class NvcompDecoder(Batching[_Staged], Decoder):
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
        super().__init__(stream, 2 * nbytes, BATCH_BYTES)
        self._source, self._framing, self._device = source, framing, load_cupy().cuda.Device().id
        self._sink, self._host = sink, host
        self._compiled = native.in_use(source.array.options)
        inputs, outputs = zip(*map(nvcomp.alignments, nvcomp.FORMATS), strict=True)
        self._alignments = max(inputs), max(outputs)
        most = min(BATCH_BYTES // _TILES_A_BATCH, _MOST_CHUNKS * source.array.largest_chunk)
        self.most_items = most // framing.dtype.itemsize
        self.tile_items = max(1, self.most_items // 4)

    def decode(self, tile: Tile, pieces: Pieces | Part, version: Hashable | None) -> None:
        size = math.prod(tile.chunk_shape) * self._framing.dtype.itemsize
        size += 4 * self._framing.fletcher32
        layout = Layout(size, aligned(size), self._alignments)
        room = self._reserve(room_needed(pieces, layout))
        streams = stage(self._framing, layout, pieces, room.content, self._compiled)
        if streams is None:
            return self._host.decode(tile, pieces, version)
        span, holes = range(tile.count * layout.stride), None
        if isinstance(pieces, Part):
            (first, *_), (last, length, *_) = streams.blocks[[0, -1]].tolist()
            span = range(first - first % ALIGNMENT, aligned(last + length))
        elif pieces.places[0].min() < 0:
            holes = pieces.holes(len(tile.cell))
        self._host.holes.see(tile, holes)
        tally.add(chunks_decoded=tile.count - (0 if holes is None else int(holes.sum())))
        with load_cupy().cuda.Device(self._device):
            weight = room.size + 2 * len(span) + scratch_size(streams.streams)
        self._add(_Staged(tile, room, streams, layout.stride, span, holes), weight)

    def flush(self) -> None:
        super().flush()
        self._host.flush()

    def _send(self, items: list[_Staged]) -> None:
        """In halves, if the device lacks the scratch memory for all."""
        try:
            super()._send(items)
        except NoScratch as signal:
            if len(items) == 1:
                raise signal.args[0] from None
            self._send(items[: len(items) // 2])
            self._send(items[len(items) // 2 :])

    def _queue(self, items: list[_Staged], submission: Submission) -> None:
        framing, rooms = self._framing, [item.room for item in items]
        *starts, size = accumulate([len(item.span) for item in items], initial=0)
        origins = [start - item.span.start for start, item in zip(starts, items, strict=True)]
        fill = self._source.array.meta.fill.astype(framing.dtype)
        work = Work([item.streams for item in items], rooms, origins, size, BATCH_BYTES)
        if any(item.holes is not None for item in items):
            box = dense_box(work.result, [size // fill.itemsize], fill.itemsize)
            place([(box, box)], Rule.filling(fill))
        stacks = [(item.tile, item.stride) for item in items]
        failures = work.decode(fletcher32=framing.fletcher32)
        submission.checks.append(partial(_check, self._source.array, failures, stacks, starts))
        tiles = [
            Values(tile, work.result + at, (stride, *framing.strides(tile.chunk_shape)), holes)
            for (tile, _, _, stride, _, holes), at in zip(items, origins, strict=True)
        ]
        submission.follow()
        self._sink(DeviceBatch(self._source, framing.dtype, tiles))


def _check(
    array: StoredArray, failures: Failures, stacks: list[tuple[Tile, int]], starts: list[int]
) -> None:
    """Each of the `stacks` is a tile and its stride."""
    for offset, reason in failures:
        tile, stride = stacks[n := bisect(starts, offset) - 1]
        cell = tile.object_cell(array.meta, (offset - starts[n]) // stride)
        with array.location(array.key(cell)):
            raise CorruptDataError(
                f"nvCOMP could not decode a chunk ({reason}). Copy or write this object again. "
                "To learn what is damaged, read it with decompress='host'."
            )
