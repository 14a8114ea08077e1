"""From the wanted bytes of one chunk to the ranges of its object that hold them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xr_backend.catalog.index import Address, ChunkIndex
from xr_backend.codecs.blosc import HEADER
from xr_backend.codecs.blosc_blocks import Span, usual_blocksize
from xr_backend.read.parts import Parting
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Part
from xr_backend.stores.base import Reader


class PartRanges(NamedTuple):
    """As `Ranges`, for a part of one tile's one chunk."""

    tiles: list[Tile]
    spans: list[Span]
    header: bytes
    starts: list[int]
    places: list[tuple[int, int, int]]  # for each block: its span, and its start and stop in that

    def pieces(self, data: Sequence[memoryview]) -> list[Part]:
        blocks = [data[span][start:stop] for span, start, stop in self.places]
        return [Part(self.header, self.starts, blocks)]


def plan_part(
    index: ChunkIndex, reader: Reader, parting: Parting, chunk: Tile, address: Address
) -> PartRanges | None:
    """For the chunk at this address. None if it is unusual, and so is to be read whole."""
    nbytes, header = parting.chunk_size(chunk), b""
    if parting.blosc is None:
        if (reader.size if address.size is None else address.size) not in (None, nbytes):
            return None
        blocks = parting.wanted(chunk, parting.gap)
        starts = [start for start, _ in blocks]
    else:
        expected = nbytes // usual_blocksize(parting.blosc, nbytes)
        if (table := index.block_table(address, reader, chunk.chunk_shape, expected)) is None:
            return None
        gap = parting.gap if table.is_stored else table.header.blocksize
        starts, blocks = table.locate(parting.wanted(chunk, gap))
        header = HEADER.pack(*table.header)

    spans: list[Span] = []
    places, offset = [(0, 0, 0)] * len(blocks), address.offset
    for n in sorted(range(len(blocks)), key=blocks.__getitem__):
        start, stop = offset + blocks[n][0], offset + blocks[n][1]
        joins = spans and start - spans[-1][1] <= index.array.store.max_gap
        first = spans.pop()[0] if joins else start
        places[n] = len(spans), start - first, stop - first
        spans.append((first, stop))
    return PartRanges([chunk], spans, header, starts, places)
