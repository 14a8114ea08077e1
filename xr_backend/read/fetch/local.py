"""Fetching from a store that answers at once, on the threads that decode."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from xr_backend.catalog.stored import StoredArray
from xr_backend.kernels import native
from xr_backend.read.fetch.chunk_files import object_tiles, paths_of
from xr_backend.read.fetch.objects import Batch, Wanted, decoded_size
from xr_backend.read.fetch.prefetched import StoredChunks
from xr_backend.read.fetch.visits import Fetch, Visit
from xr_backend.read.plan import Tile
from xr_backend.read.stages import FileDecoder, Pieces
from xr_backend.runtime import threads
from xr_backend.runtime.scratch import Scratch
from xr_backend.stores.base import allocate_plain

_FETCHED = Scratch()
_FILE_TILE_BYTES = 2**26  # none of it is held at once, so this only bounds the wait after Ctrl-C
_LAST_TILE_BYTES = 2**22  # a read ends in small tiles, so that its threads end together
_SPARE_BYTES = 64  # a chunk's headers, by which one of noise is longer than its values
_LEFT = -2  # in a row of places: the kernel has not read this file


class Local(Fetch):
    """A thread fetches a batch into its own buffer, and uses it while that is in cache."""

    def run(self) -> None:
        objects, count = self.objects(self.width)

        def read(numbered: tuple[int, Wanted]) -> None:
            # A thread keeps an object to itself until there are too few left to go round.
            self.read(numbered[1], self.width if count - numbered[0] <= self.width else 1)

        threads.compute_each(read, enumerate(objects), min(count, self.width))

    def deliver(self, visit: Visit, whole: list[Tile], parted: list[Tile], width: int) -> None:
        def deliver(batch: Batch) -> None:
            _FETCHED.start_over()
            pieces = visit.found.fetch(batch, self.allocate or _FETCHED.allocate)
            for job in zip(batch.tiles, pieces, strict=True):
                visit.hand_on(job)

        batches = visit.batches(whole, parted)
        threads.compute_each(deliver, batches, min(len(batches), width))


class _ByDecoder(Local):
    """The decoder reads the files, so that Python does not run between a read and a decode, where
    it is several times slower. What the decoder leaves is fetched as from any local store."""

    decoder: FileDecoder

    def file_tiles(self, tiles: Iterable[Tile], *, last: bool) -> list[Tile]:
        size = _LAST_TILE_BYTES if last else _FILE_TILE_BYTES
        most = size // self.index.array.meta.dtype.itemsize
        return [each for tile in tiles for each in self.cut(tile, most)]


class ShardFiles(_ByDecoder):
    def deliver(self, visit: Visit, whole: list[Tile], parted: list[Tile], width: int) -> None:
        left: list[Tile] = []

        def decode(tile: Tile) -> None:
            if (found := visit.found.in_file(tile)) and self.decoder.decode_shard(tile, *found):
                visit.begun = True
            else:
                left.append(tile)

        tiles = self.file_tiles(whole, last=width > 1)
        threads.compute_each(decode, tiles, min(len(tiles), width))
        if left or parted:
            super().deliver(visit, left, parted, width)


class ChunkFiles(_ByDecoder):
    """Its plan is `as_one_shard`, so that a tile spans many files."""

    def run(self) -> None:
        tiles, width = self.file_tiles(self.plan, last=False), self.width
        stretch = -(-len(tiles) // width)  # as in `Plan.spread`
        tiles = [tile for first in range(stretch) for tile in tiles[first::stretch]]
        if width > 1:
            half = -(-width // 2)
            tiles[-half:] = self.file_tiles(tiles[-half:], last=True)
        jobs = zip(tiles, paths_of(self.index.array, tiles), strict=True)
        threads.compute_each(self._decode, jobs, min(len(tiles), width))

    def _decode(self, job: tuple[Tile, bytes]) -> None:
        if left := self.decoder.decode_files(*job):
            for chunk in object_tiles(job[0], left):
                self.read([(chunk, self.index.locate(chunk.cell))], 1)


class JoinedFiles(Local):
    """As `ChunkFiles`, for a decoder that reads no files: the kernel reads a tile's into one
    buffer. Those that it leaves are fetched one by one."""

    @staticmethod
    def suit(array: StoredArray) -> bool:
        meta, options = array.meta, array.options
        plain = bool(meta.shape) and not meta.maybe_nested  # else an absent file needs a look
        return plain and not options.chunk_cache

    def run(self) -> None:
        tiles = [each for tile in self.plan for each in self.cut(tile)]
        jobs = zip(tiles, paths_of(self.index.array, tiles), strict=True)
        threads.compute_each(self._deliver, jobs, min(len(tiles), self.width))

    def _deliver(self, job: tuple[Tile, bytes]) -> None:
        (tile, paths), array = job, self.index.array
        size, places = decoded_size(array, tile), np.full((tile.count, 3), _LEFT, np.int64)
        _FETCHED.start_over()
        buffers = [_FETCHED.allocate(size + size // 64 + _SPARE_BYTES * tile.count)]
        largest = array.meta.chain.max_encoded_size(tile.chunk_shape)
        if native.in_use(array.options):
            native.read_files(paths, largest, buffers[0], places)
        if left := np.flatnonzero(places[:, 0] == _LEFT).tolist():
            places[left] = -1
            for number, chunk in zip(left, object_tiles(tile, left), strict=True):
                if (data := self._fetch_one(chunk)) is not None:
                    places[number] = len(buffers), 0, len(data)
                    buffers.append(data)
        self.hand_on(tile, Pieces(buffers, places.T), None)

    def _fetch_one(self, chunk: Tile) -> memoryview | None:
        """Into memory of its own, since the thread's buffer holds the rest of the tile."""
        alone = replace(self, decoder=(kept := StoredChunks()), allocate=allocate_plain)
        alone.read([(chunk, self.index.locate(chunk.cell))], 1)
        ((_, pieces),) = kept.jobs
        assert isinstance(pieces, Pieces)
        return pieces.tolist()[0]
