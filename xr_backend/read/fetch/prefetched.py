"""Stored chunks that were fetched ahead of the read that decodes them."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.catalog.stored import StoredArray
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Part, Pieces

Job = tuple[Tile, Pieces | Part]


class StoredChunks:
    """All that a plan wants, as tiles with their stored bytes."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []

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


def share_out(meta: ArrayMeta, job: Job, tiles: list[Tile]) -> list[Job]:
    """The job's stored chunks, for the tiles that its own was cut into."""
    whole, pieces = job
    if len(tiles) == 1 or isinstance(pieces, Part):
        return [job]
    counts = meta.chunk_counts(whole.cell)
    columns = np.empty(np.prod(counts), np.intp)
    columns[whole.numbers(counts)] = np.arange(whole.count)
    return [
        (tile, Pieces(pieces.buffers, pieces.places[:, columns[tile.numbers(counts)]]))
        for tile in tiles
    ]
