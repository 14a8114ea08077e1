"""Fetching tiles that span an array without shards, whose index finds many chunks at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.index import BatchIndex, RangeIndex, Table
from xr_backend.read.fetch.objects import Batch, ManyChunks, StoredObject, decoded_size
from xr_backend.read.fetch.ranges import Ranges
from xr_backend.read.parts import Parting
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Part, Pieces
from xr_backend.stores.base import Allocate, Reader

_MOST_WASTED = 2**24  # bytes between the chunks of one batch, which are fetched with them


class InOneFile(ManyChunks):
    def __init__(self, index: RangeIndex) -> None:
        self._ranges = index
        self._known: dict[Tile, tuple[Table, NDArray[np.bool_]]] = {}
        with ExitStack() as held:
            reader = held.enter_context(index.open_file())
            if index.array.options.chunk_cache:
                reader.stat()
            super().__init__(index, "", reader, lambda tile: self._find(tile)[0], held.pop_all())

    def batches(self, tiles: list[Tile]) -> Sequence[Ranges]:
        return [each for batch in super().batches(tiles) for each in self._bounded(batch)]

    def parts(self, chunks: list[Tile], parting: Parting) -> Sequence[Batch]:
        odd = [chunk for chunk in chunks if self._find(chunk)[1].any()]
        usual = [chunk for chunk in chunks if not self._find(chunk)[1].any()]
        return [*super().parts(usual, parting), *(self.batches(odd) if odd else ())]

    def in_file(self, tile: Tile) -> tuple[Reader, Table] | None:
        found = None if self._find(tile)[1].any() else super().in_file(tile)
        del self._known[tile]
        return found

    def fetch(self, batch: Batch, allocate: Allocate | None) -> Sequence[Pieces | Part]:
        found = zip(batch.tiles, super().fetch(batch, allocate), strict=True)
        return [self._mended(tile, each) if type(each) is Pieces else each for tile, each in found]

    def _find(self, tile: Tile) -> tuple[Table, NDArray[np.bool_]]:
        if (found := self._known.get(tile)) is None:
            found = self._known[tile] = self._ranges.extents(tile.cells())
        return found

    def _bounded(self, batch: Ranges) -> Iterator[Ranges]:
        """Other variables lie between this one's chunks, and may be far larger."""
        tiles = batch.tiles
        wasted = self.weight(batch) - sum([decoded_size(self._array, tile) for tile in tiles])
        if wasted <= _MOST_WASTED or len(tiles) == tiles[0].count == 1:
            yield batch
            return
        tiles = tiles if len(tiles) > 1 else tiles[0].cut(-(-tiles[0].count // 2))
        yield from self.batches(tiles[: len(tiles) // 2])
        yield from self.batches(tiles[len(tiles) // 2 :])

    def _mended(self, tile: Tile, pieces: Pieces) -> Pieces:
        if not (odd := self._find(tile)[1]).any():
            return pieces
        chunks, cells = pieces.tolist(), tile.cells().tolist()
        for n, data in enumerate(chunks):
            if odd[n] and data is not None:
                with self._array.location(self._array.key(cell := tuple(cells[n]))):
                    chunks[n] = memoryview(self._ranges.mend(cell, data))
        return Pieces.of(chunks)


class InBatches(StoredObject):
    def __init__(self, index: BatchIndex) -> None:
        self._index = index

    def batches(self, tiles: list[Tile]) -> Sequence[Batch]:
        return [Ranges([tile]) for tile in tiles]

    def weight(self, batch: Batch) -> int:
        return decoded_size(self._index.array, batch.tiles[0])

    def fetch(self, batch: Batch, allocate: Allocate | None) -> Sequence[Pieces | Part]:
        (tile,) = batch.tiles
        return [Pieces.of(self._index.load(list(map(tuple, tile.cells().tolist()))))]
