"""A Blosc frame as a table of blocks, each of which can be decoded without the others."""

from __future__ import annotations

import struct
from array import array
from bisect import bisect
from collections.abc import Iterable
from typing import NamedTuple

from xr_backend.codecs.base import Bytes, Size
from xr_backend.codecs.blosc import HEADER, RESERVED, STORED, UNSPLIT, Blosc, Header, read_header
from xr_backend.errors import CorruptDataError

Span = tuple[int, int]

_KIB = 2**10
_BY_LEVEL = (8, 16, 32, 64, 128, 128, 256, 256, 256, 256)  # KiB


def usual_blocksize(codec: Blosc, nbytes: int) -> int:
    """The size of the blocks that the library cuts so many bytes into. Only a frame can tell."""
    size, typesize = max(128, codec.blocksize), codec.typesize
    if not codec.blocksize:
        size = _BY_LEVEL[codec.clevel] * _KIB
        if codec.cname in ("lz4hc", "zlib", "zstd"):
            size *= 4 if codec.clevel == 9 else 2
    if codec.clevel and codec.cname != "zstd" and typesize <= 16 and size >= 128 * typesize:
        size = min(max(min(size, 256 * _KIB) * typesize, 64 * _KIB), 1024 * _KIB)
    return min(size, nbytes)


def head_size(header: Bytes) -> int:
    """How many bytes the header and the table take, if the header is to be believed."""
    if len(header) < HEADER.size:
        return HEADER.size
    found = Header._make(HEADER.unpack_from(header))
    count = 0 if found.flags & STORED or not found.blocksize else found.block_count
    return HEADER.size + 4 * count


class BlockTable(NamedTuple):
    """Where the blocks of one frame are."""

    header: Header
    offsets: array[int]  # none if the frame is not compressed
    edges: array[int]  # the same in ascending order, and the frame's end

    @classmethod
    def parse(cls, head: Bytes, stored: int, nbytes: int) -> BlockTable | None:
        """From the start of a frame of `stored` bytes, which must decode to `nbytes`.

        None if anything is unusual: decoding all of the frame then reads it, or says what is wrong.
        """
        try:
            header = read_header(head, Size(nbytes), stored)
        except CorruptDataError:
            return None
        end = head_size(head)
        if header.version != 2 or not 0 < header.blocksize <= nbytes or end > len(head):
            return None
        offsets = struct.unpack_from(f"<{(end - HEADER.size) // 4}I", head, HEADER.size)
        edges = [*sorted(offsets), header.cbytes]
        if header.flags & STORED:
            sound = header.cbytes == end + nbytes and not header.flags & RESERVED
        else:
            sound = edges[0] == end and edges[-2] < edges[-1]
        return cls(header, array("I", offsets), array("I", edges)) if sound else None

    @property
    def nbytes(self) -> int:
        return 8 * len(self.edges)

    @property
    def is_stored(self) -> bool:
        """Whether the decoded bytes follow the header as they are."""
        return bool(self.header.flags & STORED)

    def locate(self, wanted: list[Span]) -> tuple[list[int], list[Span]]:
        """The blocks that hold these decoded bytes: where each starts in those, and its span."""
        if self.is_stored:
            spans = [(HEADER.size + start, HEADER.size + stop) for start, stop in wanted]
            return [start for start, _ in wanted], spans
        size = self.header.blocksize
        numbers = blocks_touched(wanted, size)
        # Threads write blocks in any order, so each ends where the next higher one starts.
        offsets, edges = [self.offsets[n] for n in numbers], self.edges
        return [n * size for n in numbers], [(at, edges[bisect(edges, at)]) for at in offsets]


def blocks_touched(spans: Iterable[Span], size: int) -> list[int]:
    return sorted({n for start, stop in spans for n in range(start // size, -(-stop // size))})


def decode_blocks(
    header: Bytes, starts: Iterable[int], blocks: Iterable[memoryview], out: memoryview
) -> None:
    """Decode each block at its start in `out`. With no header, they were never compressed."""
    found = Header._make(HEADER.unpack(header)) if header else None
    for start, block in zip(starts, blocks, strict=True):
        if found is None or found.flags & STORED:
            out[start : start + len(block)] = block
            continue
        # The library decodes only frames, so the block gets one of its own.
        size, first = min(found.blocksize, found.nbytes - start), HEADER.size + 4
        flags = found.flags | (UNSPLIT if size < found.blocksize else 0)
        alone = found._replace(flags=flags, nbytes=size, blocksize=size, cbytes=first + len(block))
        frame = b"".join((HEADER.pack(*alone), struct.pack("<I", first), block))
        Blosc().decode_into(frame, out[start : start + size])
