"""Taking stored chunks apart into the streams that a GPU decodes.

nvCOMP trusts what it is given, so all that can be checked without decoding is. kernels/staging.c
does it for a whole tile at once. The Python here is its oracle, and takes what that leaves.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.codecs.blosc import HEADER, RESERVED, STORED, Header
from xr_backend.codecs.blosc_blocks import BlockTable
from xr_backend.codecs.zstd import is_single_frame
from xr_backend.errors import CorruptDataError
from xr_backend.kernels import native
from xr_backend.kernels.native import Codec
from xr_backend.read.cuda.framing import Framing
from xr_backend.read.stages import Part, Pieces

CODEC, INPUT, INPUT_SIZE, OUTPUT, OUTPUT_SIZE = range(5)
_IN_BLOSC = {1: Codec.LZ4, 3: Codec.ZLIB, 4: Codec.ZSTD}
_LARGEST = 2**31 - 1


class Streams(NamedTuple):
    """Inputs are offsets in a room, and outputs in a stack.

    A stream of `Codec.RAW` is only copied. One of `Codec.ZLIB` is bare deflate, which its Adler-32
    follows. Blocks cover all outputs, and have one plane if they are not shuffled.
    """

    streams: NDArray[np.int64]  # a row for each, with the five columns that are named above
    blocks: NDArray[np.int64]  # likewise: output, size, planes, and whether those are of bits


class Layout(NamedTuple):
    size: int  # of a chunk, once it is decompressed
    stride: int  # between the chunks of the stack
    alignments: tuple[int, int]  # that inputs and outputs must have


def room_needed(stored: Pieces | Part, layout: Layout) -> int:
    """Within Blosc, the lengths that are left out make room for the padding."""
    if isinstance(stored, Part):
        return sum(map(len, stored.buffers)) + layout.alignments[0] * len(stored.buffers)
    _, starts, stops = stored.places
    return int((stops - starts).sum()) + layout.alignments[0] * len(starts)


def stage(
    framing: Framing, layout: Layout, stored: Pieces | Part, room: NDArray[np.uint8], compiled: bool
) -> Streams | None:
    """Copy the streams into `room`. None if any is unusual: the host then reads or refuses it."""
    codecs = framing.for_kernel if compiled and isinstance(stored, Pieces) else None
    if codecs and (tables := native.stage(codecs, *layout, *stored, room=room)):
        return _as_streams(*(np.frombuffer(table, np.int64) for table in tables))
    staging = _Staging(framing, layout, room)
    try:
        if isinstance(stored, Part):
            staging.add_part(stored, 0)
        else:
            for n, chunk in enumerate(stored.tolist()):
                if chunk is not None:
                    staging.add_chunk(chunk, n * layout.stride)
    except (_Unusual, CorruptDataError):
        return None
    return _as_streams(np.array(staging.streams, np.int64), np.array(staging.blocks, np.int64))


def _as_streams(streams: NDArray[np.int64], blocks: NDArray[np.int64]) -> Streams:
    return Streams(streams.reshape(-1, 5), blocks.reshape(-1, 4))


class _Unusual(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _Unusual


class _Staging:
    def __init__(self, framing: Framing, layout: Layout, room: NDArray[np.uint8]) -> None:
        self._framing, self._layout, self._room, self._used = framing, layout, room, 0
        self.streams: list[tuple[int, ...]] = []
        self.blocks: list[tuple[int, ...]] = []

    def add_chunk(self, data: memoryview, output: int) -> None:
        framing, size = self._framing, self._layout.size
        for checksum in reversed(framing.checksums):
            data = checksum.strip(data)
        if framing.codec is not Codec.BLOSC:
            self._add_stream(framing.codec, data, output, size)
            return self.blocks.append((output, size, max(framing.shuffled, 1), False))
        if (table := BlockTable.parse(data, len(data), size)) is None:
            raise _Unusual
        starts, spans = table.locate([(0, size)])
        blocks = [data[start:stop] for start, stop in spans]
        self.add_part(Part(bytes(data[: HEADER.size]), starts, blocks), output)

    def add_part(self, part: Part, output: int) -> None:
        header = Header._make(HEADER.unpack(part.header))
        _require(not header.flags & RESERVED)
        for start, block in zip(part.starts, part.buffers, strict=True):
            if header.flags & STORED:
                self._add_stream(Codec.RAW, block, output + start, len(block))
                self.blocks.append((output + start, len(block), 1, False))
            else:
                size = min(header.blocksize, header.nbytes - start)
                self._add_block(header, block, output + start, size)

    def _add_block(self, header: Header, block: memoryview, output: int, size: int) -> None:
        _require(header.codec_version == 1 and header.flags >> 5 in _IN_BLOSC)
        each = size // header.stream_count(size)
        for at in range(output, output + size, each):
            length = int.from_bytes(block[:4], "little")
            _require(4 + length <= len(block))
            codec = Codec.RAW if length == each else _IN_BLOSC[header.flags >> 5]
            self._add_stream(codec, block[4 : 4 + length], at, each)
            block = block[4 + length :]
        _require(not block)
        self.blocks.append((output, size, *header.shuffle(size)))

    def _add_stream(self, codec: Codec, data: memoryview, output: int, size: int) -> None:
        codec, data = _unwrapped(codec, data, size)
        length = len(data) - 4 * (codec is Codec.ZLIB)
        inputs, outputs = (1, 1) if codec is Codec.RAW else self._layout.alignments
        start = self._used + -self._used % inputs
        self._used = start + len(data)
        _require(0 < length <= _LARGEST and size <= _LARGEST)
        _require(self._used <= len(self._room) and not output % outputs)
        self._room[start : self._used] = np.frombuffer(data, np.uint8)
        self.streams.append((codec, start, length, output, size))


def _unwrapped(codec: Codec, data: memoryview, size: int) -> tuple[Codec, memoryview]:
    """Checks what surrounds a stream of `size` bytes, and takes off what nvCOMP does not want."""
    if codec is Codec.ZLIB_OR_GZIP:
        codec = Codec.GZIP if data[:1] == b"\x1f" else Codec.ZLIB
    match codec:
        case Codec.ZSTD:
            _require(is_single_frame(data, size))
        case Codec.SIZED_LZ4:
            _require(int.from_bytes(data[:4], "little") == size)
            return Codec.LZ4, data[4:]
        case Codec.ZLIB:  # RFC 1950, with no dictionary
            head = int.from_bytes(data[:2], "big")
            _require(head & 0x8F20 == 0x0800 and not head % 31)
            return codec, data[2:]
        case Codec.GZIP:  # RFC 1952: it starts as a member does, and ends with the whole's size
            _require(len(data) > 18 and data[:3] == b"\x1f\x8b\x08" and data[3] < 32)
            _require(int.from_bytes(data[-4:], "little") == size)
    return codec, data
