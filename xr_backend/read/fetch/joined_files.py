"""Fetching tiles that span many local files, each in one call of the kernel."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xr_backend.catalog.stored import StoredArray
from xr_backend.kernels import native
from xr_backend.read.fetch.chunk_files import object_tiles, paths_of
from xr_backend.read.fetch.local import Local
from xr_backend.read.fetch.objects import decoded_size
from xr_backend.read.fetch.prefetched import StoredChunks
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Pieces
from xr_backend.runtime import threads
from xr_backend.runtime.scratch import Scratch
from xr_backend.stores.base import allocate_plain

_FETCHED = Scratch()
_LEFT = -2
_SPARE_BYTES = 64  # a chunk's headers, by which one of noise is longer than its values


class JoinedFiles(Local):
    """Its plan is `as_one_shard`. Files that the kernel leaves are fetched one by one."""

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
        alone = replace(self, decoder=(kept := StoredChunks()), allocate=allocate_plain)
        alone.read([(chunk, self.index.locate(chunk.cell))], 1)
        ((_, pieces),) = kept.jobs
        assert isinstance(pieces, Pieces)
        return pieces.tolist()[0]
