"""Fetching from a store that answers at once, on the threads that decode."""

from __future__ import annotations

from xr_backend.read.fetch.chunk_files import object_tiles, paths_of
from xr_backend.read.fetch.objects import Batch, Wanted
from xr_backend.read.fetch.visits import Fetch, Visit
from xr_backend.read.plan import Tile
from xr_backend.read.stages import FileDecoder
from xr_backend.runtime import threads
from xr_backend.runtime.scratch import Scratch

_FETCHED = Scratch()
_FILE_TILE_BYTES = 2**26  # none of it is held at once, so this only bounds the wait after Ctrl-C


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

    def file_tiles(self, tile: Tile) -> list[Tile]:
        return self.cut(tile, _FILE_TILE_BYTES // self.index.array.meta.dtype.itemsize)


class ShardFiles(_ByDecoder):
    def deliver(self, visit: Visit, whole: list[Tile], parted: list[Tile], width: int) -> None:
        left: list[Tile] = []

        def decode(tile: Tile) -> None:
            if (found := visit.found.in_file(tile)) and self.decoder.decode_shard(tile, *found):
                visit.begun = True
            else:
                left.append(tile)

        tiles = [each for tile in whole for each in self.file_tiles(tile)]
        threads.compute_each(decode, tiles, min(len(tiles), width))
        if left or parted:
            super().deliver(visit, left, parted, width)


class ChunkFiles(_ByDecoder):
    """Its plan is `as_one_shard`, so that a tile spans many files."""

    def run(self) -> None:
        tiles = [each for tile in self.plan for each in self.file_tiles(tile)]
        jobs = list(zip(tiles, paths_of(self.index.array, tiles), strict=True))
        stretch = -(-len(jobs) // self.width)  # as in `Plan.spread`
        spread = (job for first in range(stretch) for job in jobs[first::stretch])
        threads.compute_each(self._decode, spread, min(len(jobs), self.width))

    def _decode(self, job: tuple[Tile, bytes]) -> None:
        if left := self.decoder.decode_files(*job):
            for chunk in object_tiles(job[0], left):
                self.read([(chunk, self.index.locate(chunk.cell))], 1)
