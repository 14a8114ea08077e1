"""Where an array's chunks are stored: under keys of their own, in shards, or in other files."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.codecs.base import Bytes, Shape
from xr_backend.codecs.blosc_blocks import BlockTable, head_size
from xr_backend.codecs.sharding import Sharding
from xr_backend.errors import MetadataError
from xr_backend.runtime import cache
from xr_backend.stores.base import Absent, Reader, Referring

Cell: TypeAlias = tuple[int, ...]

Cells: TypeAlias = NDArray[np.intp]
"""A row for each."""

Table: TypeAlias = NDArray[np.int64]
"""An axis for each of the array's, and a last one for a chunk's offset and size; -1 if absent."""

_SPARE_BLOCKS = 16  # times the usual number, so that one request brings nearly any table


class Address(NamedTuple):
    """The stored bytes of a shard or of a chunk."""

    key: str
    offset: int = 0
    size: int | None = None  # None for all of the object


class ChunkIndex:
    """Tells the fetch where chunks are. This one is Zarr's plainest: an object for each chunk."""

    shares_objects = False
    """Whether the addresses of several cells may be ranges of one object."""

    if_changed: tuple[str, ...] = ()
    """What to tell a user whose read has met another version."""

    def __init__(self, array: StoredArray) -> None:
        self.array = array

    def locate(self, cell: Cell) -> Address:
        """Where this cell of the grid of shards is stored, if it is."""
        return Address(self.array.key(cell))

    def open(self, address: Address, *, for_blocks: bool = False) -> Reader:
        """The object, at the version whose tables are remembered, if those will be of use."""
        version = self._remembered(address)[0] if for_blocks else None
        return self.array.store.open(address.key, version)

    def table(self, cell: Cell, address: Address, reader: Reader) -> Table | None:
        """Where the cell's chunks are in the object. None if all of it is the one chunk."""
        if address.size is None:
            return None
        return np.array([address.offset, address.size], np.int64, ndmin=len(cell) + 1)

    def bytes_to_read(self, cell: Cell, address: Address) -> int:
        """How much of the object `table` would have to read."""
        return 0

    def block_table(
        self, chunk: Address, reader: Reader, shape: Shape, expected: int
    ) -> BlockTable | None:
        """That of a Blosc chunk of this shape, with about so many blocks. None if it is unusual."""
        name, meta = self._name(chunk), self.array.meta
        if table := cache.INDEXES.get((name, reader.version, chunk)):
            return table
        nbytes = math.prod(shape) * meta.dtype.itemsize
        head = _head(reader, chunk, 4 * _SPARE_BLOCKS * (expected + 8))
        stored = (reader.size or 0) if chunk.size is None else chunk.size
        if stored > meta.chain.max_encoded_size(shape):
            return None
        if len(head) < (size := head_size(head)) <= stored:
            head = _head(reader, chunk, size)
        if (table := BlockTable.parse(head, stored, nbytes)) and reader.version is not None:
            budget = cache.INDEX_BYTES
            cache.INDEXES.put((name, reader.version, chunk), table, table.nbytes, budget)
            if chunk.size is None:
                cache.INDEXES.put(name, (reader.version, None), 0, budget)
        return table

    def forget(self, address: Address) -> None:
        """Drop what is remembered of the object."""
        cache.INDEXES.drop(self._name(address))

    def check_absent(self, cell: Cell) -> None:
        """A chunk must not read as fill if it is only stored under another key."""
        array = self.array
        if (other := array.meta.other_key(cell)) is None:
            return
        with suppress(Absent), array.store.open(f"{array.path}/{other}".lstrip("/")) as reader:
            reader.stat()
            raise MetadataError(
                f"The chunk is stored as {other!r}, but the metadata has no dimension_separator "
                "to say so. Open with dask.config.set({'xr_backend.key_separator': '/'})."
            )

    def _remembered(self, address: Address) -> tuple[Hashable | None, Table | None]:
        return cache.INDEXES.get(self._name(address)) or (None, None)

    def _name(self, address: Address) -> Hashable:
        return self.array.store.identity, address.key, self.array.fingerprint


class ShardIndex(ChunkIndex):
    """Each shard holds a table of its chunks, which the process remembers for that version."""

    def __init__(self, array: StoredArray, sharding: Sharding) -> None:
        super().__init__(array)
        self._sharding = sharding

    def open(self, address: Address, *, for_blocks: bool = False) -> Reader:
        return self.array.store.open(address.key, self._remembered(address)[0])

    def table(self, cell: Cell, address: Address, reader: Reader) -> Table:
        version, table = self._remembered(address)
        if table is None or version != reader.version:
            table = self._read_table(cell, reader)
            if reader.version is not None:
                known = reader.version, table
                cache.INDEXES.put(self._name(address), known, table.nbytes, cache.INDEX_BYTES)
        return table

    def bytes_to_read(self, cell: Cell, address: Address) -> int:
        if self._remembered(address)[1] is not None:
            return 0
        return self._sharding.index_size(self.array.meta.chunk_counts(cell))

    def _read_table(self, cell: Cell, reader: Reader) -> Table:
        sharding, counts = self._sharding, self.array.meta.chunk_counts(cell)
        size = sharding.index_size(counts)
        data = reader.read_tail(size) if sharding.at_end else reader.read(0, size)
        if reader.size is None:
            reader.stat()
        assert reader.size is not None
        return sharding.decode_index(data, counts, reader.size)


class ReferenceIndex(ChunkIndex):
    """Kerchunk's references, most of which are ranges of a few large files."""

    shares_objects = True

    def __init__(self, array: StoredArray, store: Referring) -> None:
        super().__init__(array)
        self._store = store

    def locate(self, cell: Cell) -> Address:
        key = self.array.key(cell)
        with self.array.location(key):
            return Address(*self._store.range_of(key) or (key,))

    def open(self, address: Address, *, for_blocks: bool = False) -> Reader:
        if address.size is None:  # inline, a whole file, or absent
            return super().open(address)
        return self._store.open_target(address.key)


class RangeIndex(ChunkIndex, ABC):
    """The chunks are ranges of one file, and many are found at once."""

    @abstractmethod
    def open_file(self) -> Reader: ...

    @abstractmethod
    def extents(self, cells: Cells) -> tuple[Table, NDArray[np.bool_]]:
        """Each chunk's offset and size, and whether it must be mended before it is decoded."""

    @abstractmethod
    def mend(self, cell: Cell, data: memoryview) -> Bytes:
        """The chunk as the array's codecs would have stored it."""


class BatchIndex(ChunkIndex, ABC):
    """Another library fetches the chunks, and is asked for many at once."""

    @abstractmethod
    def load(self, cells: list[Cell]) -> list[memoryview | None]:
        """None stands for an absent chunk."""


class KeyBatches(BatchIndex):
    def load(self, cells: list[Cell]) -> list[memoryview | None]:
        return self.array.store.get_many(list(map(self.array.key, cells)))


def _head(reader: Reader, chunk: Address, size: int) -> memoryview:
    size = size if chunk.size is None else min(size, chunk.size)
    return reader.read(chunk.offset, chunk.offset + size)
