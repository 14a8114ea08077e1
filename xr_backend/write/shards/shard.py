"""One stored object, as the encoded chunks in it."""

from __future__ import annotations

import math

import numpy as np

from xr_backend.arrays.shard import forget_index
from xr_backend.arrays.stored import StoredArray
from xr_backend.format.codecs.base import Bytes
from xr_backend.format.documents import LARGEST
from xr_backend.stores.base import Absent

Chunks = dict[int, Bytes | None]
"""Encoded chunks by their number within the object. None stands for an absent chunk."""


class ShardFile:
    """Without sharding, it is one chunk with no index."""

    def __init__(self, array: StoredArray, cell: tuple[int, ...]) -> None:
        self.array, self.cell = array, cell
        self.key, self.counts = array.key(cell), array.meta.chunk_counts(cell)

    def read(self) -> Chunks:
        try:
            with self.array.store.open(self.key) as reader:
                data = reader.read_all(LARGEST)
        except Absent:
            return {}
        assert data is not None
        if (sharding := self.array.meta.sharding) is None:
            return {0: data}
        table = sharding.index_of(data, self.counts).reshape(-1, 2).tolist()
        return {n: data[at : at + length] for n, (at, length) in enumerate(table) if at >= 0}

    def publish(self, chunks: Chunks) -> None:
        """Replace the object in one step. One with no chunks is removed."""
        store, sharding = self.array.store, self.array.meta.sharding
        present = {n: piece for n in sorted(chunks) if (piece := chunks[n]) is not None}
        parts = list(present.values())
        if parts and sharding is not None:
            sizes = np.array([len(part) for part in parts])
            first = 0 if sharding.at_end else sharding.index_size(self.counts)
            table = np.full((math.prod(self.counts), 2), -1, np.int64)
            table[list(present)] = np.stack([first + sizes.cumsum() - sizes, sizes], axis=-1)
            index = sharding.encode_index(table.reshape(*self.counts, 2))
            parts.insert(len(parts) if sharding.at_end else 0, index)
        if parts:
            store.put(self.key, parts)
        else:
            store.delete(self.key)
        # Caches are tied to an object's version, so this only saves the next read a false start.
        forget_index(self.array, self.cell)
