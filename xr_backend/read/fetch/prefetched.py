"""Stored chunks that were fetched ahead of the read that decodes them."""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable
from dataclasses import dataclass, field, fields
from typing import Any

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.catalog.stored import StoredArray
from xr_backend.read.fetch.objects import Batch
from xr_backend.read.fetch.parts import PartRanges
from xr_backend.read.fetch.remote import FromServer
from xr_backend.read.fetch.visits import Fetch, Visit
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Decoder, Part, Pieces
from xr_backend.runtime import threads

Job = tuple[Tile, Pieces | Part]


class StoredChunks(Decoder):
    """In a decoder's place, it keeps the stored bytes of all that a plan wants."""

    tile_items = sys.maxsize

    def __init__(self) -> None:
        self.jobs: list[Job] = []

    def decode(self, tile: Tile, pieces: Pieces | Part, version: Hashable | None) -> None:
        self.jobs.append((tile, pieces))

    def __sizeof__(self) -> int:
        """For a cluster, which then decodes them where they are."""
        return sum(len(buffer) for buffers in self._lists().values() for buffer in buffers)

    def __getstate__(self) -> Any:
        return self._converted(bytes)

    def __setstate__(self, state: list[Job]) -> None:
        self.jobs = state
        self.jobs = self._converted(memoryview)

    def _lists(self) -> dict[int, list[memoryview]]:
        """Each list of buffers once: the tiles of a batch share one."""
        return {id(pieces.buffers): pieces.buffers for _, pieces in self.jobs}

    def _converted(self, kind: type) -> list[Job]:
        new = {name: list(map(kind, buffers)) for name, buffers in self._lists().items()}
        return [(tile, each._replace(buffers=new[id(each.buffers)])) for tile, each in self.jobs]


@dataclass(frozen=True, eq=False)
class Prefetched(StoredArray):
    """An array for the one read whose chunks `prefetch` has brought. It makes no requests."""

    chunks: StoredChunks = field(default_factory=StoredChunks)

    @classmethod
    def of(cls, array: StoredArray, chunks: StoredChunks) -> Prefetched:
        return cls(**{f.name: getattr(array, f.name) for f in fields(array)}, chunks=chunks)


class TooMuch(Exception):
    """A signal that a `Prefetch` has no room, which never reaches a user."""


@dataclass
class Prefetch(FromServer):
    """There is nothing to compute, so it does not queue behind those that decode."""

    room: float = math.inf  # for parts and a file's ranges, whose size only their tables tell

    def weigh(self, visit: Visit, batch: Batch) -> int:
        weight = super().weigh(visit, batch)
        self.room -= weight * (isinstance(batch, PartRanges) or self.index.array.meta.in_one_object)
        if self.room < 0:
            raise TooMuch
        return weight

    def compute(self, visit: Visit, jobs: list[Job]) -> None:
        threads.compute_each(visit.hand_on, jobs, 1)


class FromMemory(Fetch):
    def run(self) -> None:
        array = self.index.array
        assert isinstance(array, Prefetched)
        # All are cut first: between two decodes, Python runs several times slower.
        cut = (_share_out(array.meta, job, self.cut(job[0])) for job in array.chunks.jobs)
        jobs = [job for some in cut for job in some]
        width = min(len(jobs), self.width)
        threads.compute_each(lambda job: self.hand_on(job[0], job[1], None), jobs, width)


def _share_out(meta: ArrayMeta, job: Job, tiles: list[Tile]) -> list[Job]:
    """The job's stored chunks, for the tiles that its own was cut into."""
    whole, pieces = job
    if len(tiles) == 1 or isinstance(pieces, Part):
        return [job]
    counts = meta.chunk_counts(whole.cell) if meta.sharding else meta.grid_shape
    numbers = whole.numbers(counts)
    order = numbers.argsort()
    columns = (order[numbers.searchsorted(tile.numbers(counts), sorter=order)] for tile in tiles)
    return [
        (tile, Pieces(pieces.buffers, pieces.places[:, its]))
        for tile, its in zip(tiles, columns, strict=True)
    ]
