"""Fetching stored chunks from one version of one object."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial

from xr_backend.catalog.index import Address, Cell, ChunkIndex, Table
from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.documents import LARGEST
from xr_backend.codecs.base import corrupt
from xr_backend.errors import CorruptDataError
from xr_backend.read.fetch.growth import warn_if_grown
from xr_backend.read.fetch.ranges import Ranges, Span, plan_ranges
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Pieces
from xr_backend.runtime import threads
from xr_backend.stores.base import Absent, Allocate, Changed, Reader, SizedReader

_LOCAL_BATCH_BYTES = 2**20  # still in cache when it is decoded
_REMOTE_BATCH_BYTES = 32 * 2**20


class StoredObject:
    """The chunks of one object. This base class is one that is absent."""

    version: Hashable | None = None

    def batches(self, tiles: list[Tile]) -> list[Ranges]:
        return [Ranges(tiles)]

    def fetch(
        self, batch: Ranges, allocate: Allocate | None
    ) -> AbstractContextManager[list[Pieces]]:
        """Each tile's pieces, which count against the memory budget until the context ends."""
        return nullcontext([[None] * tile.count for tile in batch.tiles])


class _OneChunk(StoredObject):
    def __init__(self, index: ChunkIndex, reader: Reader) -> None:
        self._index, self._reader, self.version = index, reader, reader.version

    @contextmanager
    def fetch(self, batch: Ranges, allocate: Allocate | None) -> Iterator[list[Pieces]]:
        array, (tile,) = self._index.array, batch.tiles
        limit = array.meta.chain.max_encoded_size(tile.chunk_shape)
        with _borrow(array, _decoded_bytes(array, tile)):
            try:
                if (data := self._reader.read_all(limit, allocate)) is None:
                    raise _too_long(self._reader.size, limit)
            except Absent:
                self._index.check_absent(tile.cell)
                data = None
            yield [[data]]


class _ManyChunks(StoredObject):
    def __init__(self, array: StoredArray, reader: Reader, tables: Mapping[Cell, Table]) -> None:
        self._array, self._reader, self._tables = array, reader, tables
        self.version = reader.version

    def batches(self, tiles: list[Tile]) -> list[Ranges]:
        store, chain = self._array.store, self._array.meta.chain
        least = _REMOTE_BATCH_BYTES if store.remote else _LOCAL_BATCH_BYTES
        batches = plan_ranges(tiles, self._tables, least, store.max_gap)
        limit = max(map(chain.max_encoded_size, {tile.chunk_shape for tile in tiles}))
        if batches[0].largest > limit:
            raise _too_long(batches[0].largest, limit)
        if len(batches) > 1:
            self._reader.expect(
                lambda: plan_ranges(tiles, self._tables, LARGEST, store.max_gap)[0].spans
            )
        return batches

    def fetch(
        self, batch: Ranges, allocate: Allocate | None
    ) -> AbstractContextManager[list[Pieces]]:
        if not batch.spans:
            self._reader.stat()  # nothing else would show that a remembered index is out of date
        if self._array.store.remote and not isinstance(self._reader, _InMemory):
            return self._fetch_remote(batch, allocate)
        return nullcontext(batch.pieces([self._read(span, allocate) for span in batch.spans]))

    @contextmanager
    def _fetch_remote(self, batch: Ranges, allocate: Allocate | None) -> Iterator[list[Pieces]]:
        array, read = self._array, partial(self._read, allocate=allocate)
        width = array.options.remote.concurrency
        with _borrow(array, sum(stop - start for start, stop in batch.spans)):
            yield batch.pieces(threads.fetch_each(read, batch.spans, width))

    def _read(self, span: Span, allocate: Allocate | None) -> memoryview:
        start, stop = span
        if stop == start:
            self._reader.stat()
            return memoryview(b"")
        data = self._reader.read(start, stop, allocate)
        if len(data) != stop - start:
            raise corrupt(f"The shard ends before byte {stop}.")
        return data


class _InMemory(SizedReader):
    def __init__(self, content: memoryview, version: Hashable | None) -> None:
        self._content, self.size, self.version = content, len(content), version

    def read(self, start: int, stop: int, allocate: Allocate | None = None) -> memoryview:
        return self._content[start:stop]


@contextmanager
def open_object(
    index: ChunkIndex, wanted: Sequence[tuple[Tile, Address]], allocate: Allocate | None
) -> Iterator[StoredObject]:
    """The one object that holds the wanted tiles. Using it raises `Changed` if it is replaced."""
    first, address = wanted[0]
    try:
        with ExitStack() as stack:
            try:
                found = _open(index, wanted, allocate, stack)
            except Absent:
                index.check_absent(first.cell)
                found = StoredObject()
            yield found
    except (Changed, CorruptDataError):
        index.forget(address)
        raise


def _open(
    index: ChunkIndex,
    wanted: Sequence[tuple[Tile, Address]],
    allocate: Allocate | None,
    stack: ExitStack,
) -> StoredObject:
    array = index.array
    reader = stack.enter_context(index.open(wanted[0][1]))
    if array.store.remote:
        reader = _all_at_once(index, *wanted[0], reader, allocate, stack) or reader
    tables = {}
    for tile, address in wanted:
        if (table := index.table(tile.cell, address, reader)) is not None:
            tables[tile.cell] = table
            warn_if_grown(array, tile, table)
    if array.options.chunk_cache:  # the version that was only assumed may be all that is asked for
        reader.stat()
    return _ManyChunks(array, reader, tables) if tables else _OneChunk(index, reader)


def _all_at_once(
    index: ChunkIndex,
    tile: Tile,
    address: Address,
    reader: Reader,
    allocate: Allocate | None,
    stack: ExitStack,
) -> Reader | None:
    """If most of a shard is wanted, one request brings both its index and its chunks."""
    array, budget = index.array, index.array.options.remote.memory_bytes
    index_size = index.bytes_to_read(tile.cell, address)
    if not index_size or 2 * tile.count <= array.meta.chunks_in_bounds(tile.cell):
        return None
    if (expected := 2 * _decoded_bytes(array, tile) + index_size) > budget:
        return None
    with ExitStack() as borrowed:
        borrowed.enter_context(_borrow(array, expected))
        if (content := reader.read_all(budget, allocate)) is None:
            return None
        stack.enter_context(borrowed.pop_all())
    return _InMemory(content, reader.version)


def _decoded_bytes(array: StoredArray, tile: Tile) -> int:
    return tile.count * math.prod(tile.chunk_shape) * array.meta.dtype.itemsize


def _borrow(array: StoredArray, size: int) -> AbstractContextManager[None]:
    if not array.store.remote:
        return nullcontext()
    return threads.fetched_bytes().borrow(size, array.options.remote.memory_bytes)


def _too_long(size: int | None, limit: int) -> CorruptDataError:
    return corrupt(
        f"A chunk is stored in {size} bytes, but its codecs never make more than {limit}."
    )
