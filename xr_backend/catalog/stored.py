"""One array in a store."""

from __future__ import annotations

import hashlib
import math
import pickle
from dataclasses import dataclass
from functools import cached_property

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.runtime.location import Location
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store


@dataclass(frozen=True, eq=False)
class StoredArray:
    store: Store
    path: str
    meta: ArrayMeta
    options: Options
    consolidated: bool = False  # whether `meta` came from consolidated metadata

    def key(self, cell: tuple[int, ...]) -> str:
        """The store's key for a shard, or for a chunk if there are no shards."""
        return f"{self.path}/{self.meta.key(cell)}".lstrip("/")

    def location(self, key: str | None = None) -> Location:
        return Location(self.store.name, self.path, key)

    @cached_property
    def largest_chunk(self) -> int:
        """In decoded bytes."""
        return math.prod([max(axis.sizes) for axis in self.meta.chunks]) * self.meta.dtype.itemsize

    @cached_property
    def fingerprint(self) -> bytes:
        """Differs between arrays that would decode the same bytes differently."""
        meta = self.meta
        meaning = meta.dtype, meta.fill, meta.shards, meta.chunks, meta.sharding, meta.chain
        return hashlib.blake2b(pickle.dumps(meaning), digest_size=16).digest()
