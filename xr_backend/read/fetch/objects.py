"""Fetching stored chunks from one version of one object."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import TypeAlias

from xr_backend.catalog.index import Address, ChunkIndex, Table
from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.documents import LARGEST
from xr_backend.codecs.base import Size, corrupt
from xr_backend.errors import CorruptDataError
from xr_backend.read.fetch.growth import warn_if_grown
from xr_backend.read.fetch.parts import PartRanges, plan_part
from xr_backend.read.fetch.ranges import Extents, Ranges, Span, plan_ranges
from xr_backend.read.parts import Parting
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Part, Pieces
from xr_backend.runtime import threads
from xr_backend.stores.base import NOTHING, Absent, Allocate, Reader, SizedReader

_LOCAL_BATCH_BYTES = 2**20  # still in cache when it is decoded
_REMOTE_BATCH_BYTES = 32 * 2**20

Batch: TypeAlias = Ranges | PartRanges
Wanted: TypeAlias = list[tuple[Tile, Address]]


class StoredObject:
    """The chunks of one object. This base class is one that is absent.

    Using it raises `Changed` if the object is replaced.
    """

    version: Hashable | None = None

    def batches(self, tiles: list[Tile]) -> Sequence[Batch]:
        """For tiles that are read whole."""
        return [Ranges(tiles)]

    def parts(self, chunks: list[Tile], parting: Parting) -> Sequence[Batch]:
        """For tiles of one chunk, of which a part will do."""
        return self.batches(chunks)

    def in_file(self, tile: Tile) -> tuple[Reader, Table] | None:
        """A reader that has a descriptor, and each chunk's offset and size, if that can be."""
        return None

    def weight(self, batch: Batch) -> int:
        """The memory that fetching the batch takes."""
        return 0

    def fetch(self, batch: Batch, allocate: Allocate | None) -> Sequence[Pieces | Part]:
        """What is stored of each of the batch's tiles."""
        return [Pieces.absent(tile.count) for tile in batch.tiles]

    def close(self) -> None:
        pass


class _OneChunk(StoredObject):
    """With a server, whether it is there and how long it is come with the first reply."""

    def __init__(self, index: ChunkIndex, address: Address, reader: Reader) -> None:
        self._index, self._address, self._reader = index, address, reader
        self.version = reader.version

    def parts(self, chunks: list[Tile], parting: Parting) -> Sequence[Batch]:
        try:
            part = plan_part(self._index, self._reader, parting, chunks[0], self._address)
            if part and len(part.spans) > 1:  # should the server ignore ranges, only one is sent
                self._reader.stat()
        except Absent:
            part = PartRanges(chunks, [], b"", [], [])
        return self.batches(chunks) if part is None else [part]

    def weight(self, batch: Batch) -> int:
        if isinstance(batch, PartRanges):
            return _length(batch.spans)
        return decoded_size(self._index.array, batch.tiles[0])

    def fetch(self, batch: Batch, allocate: Allocate | None) -> Sequence[Pieces | Part]:
        array, reader, (tile,) = self._index.array, self._reader, batch.tiles
        limit = array.meta.chain.max_encoded_size(tile.chunk_shape)
        try:
            if isinstance(batch, Ranges):
                if (whole := reader.read_all(limit, allocate)) is None:
                    raise _too_long(reader.size, limit)
                return [Pieces.one(whole)]
            if data := _read_each(array, reader, batch.spans, allocate):
                if not batch.header:  # no header tells that an uncompressed chunk is all there
                    _check_length(reader.size or 0, limit)
                return batch.pieces(data)
        except Absent:
            pass
        self._index.check_absent(tile.cell)
        return super().fetch(batch, allocate)

    def close(self) -> None:
        self._reader.close()


class ManyChunks(StoredObject):
    def __init__(
        self,
        index: ChunkIndex,
        key: str,
        reader: Reader,
        extents: Extents,
        held: ExitStack,
    ) -> None:
        self._index, self._array, self._key, self._reader = index, index.array, key, reader
        self._extents, self._held, self.version = extents, held, reader.version

    def batches(self, tiles: list[Tile]) -> Sequence[Ranges]:
        store = self._array.store
        least = _REMOTE_BATCH_BYTES if store.remote else _LOCAL_BATCH_BYTES
        batches = plan_ranges(tiles, self._extents, least, store.max_gap)
        limit = max(
            map(self._array.meta.chain.max_encoded_size, {tile.chunk_shape for tile in tiles})
        )
        if batches[0].largest > limit:
            raise _too_long(batches[0].largest, limit)
        if len(batches) > 1:
            self._reader.expect(
                lambda: plan_ranges(tiles, self._extents, LARGEST, store.max_gap)[0].spans
            )
        return batches

    def parts(self, chunks: list[Tile], parting: Parting) -> Sequence[Batch]:
        """The chunks' tables are fetched side by side."""

        def plan(chunk: Tile) -> PartRanges | None:
            ((offset, size),) = self._extents(chunk).tolist()
            if size <= least:
                return None
            address = Address(self._key, offset, size)
            return plan_part(self._index, self._reader, parting, chunk, address)

        # Neighbours that are stored in so few bytes share a request, and each part would take two.
        least = 2 * self._array.store.max_gap if self._array.store.remote else 0
        parts = threads.fetch_each(plan, chunks, self._array.store.at_once(self._array.options))
        others = [chunk for chunk, part in zip(chunks, parts, strict=True) if part is None]
        return [*filter(None, parts), *(self.batches(others) if others else ())]

    def in_file(self, tile: Tile) -> tuple[Reader, Table] | None:
        if self._reader.descriptor is None:
            return None
        return self._reader, self._extents(tile)

    def weight(self, batch: Batch) -> int:
        return 0 if isinstance(self._reader, _InMemory) else _length(batch.spans)

    def fetch(self, batch: Batch, allocate: Allocate | None) -> Sequence[Pieces | Part]:
        if not _length(batch.spans):
            self._reader.stat()  # nothing else would show that a remembered index is out of date
        data = _read_each(self._array, self._reader, batch.spans, allocate)
        for (start, stop), found in zip(batch.spans, data, strict=True):
            if len(found) != stop - start:
                raise corrupt(f"The shard ends before byte {stop}.")
        return batch.pieces(data)

    def close(self) -> None:
        self._held.close()


class _InMemory(SizedReader):
    def __init__(self, content: memoryview, version: Hashable | None) -> None:
        self._content, self.size, self.version = content, len(content), version

    def read(self, start: int, stop: int, allocate: Allocate | None = None) -> memoryview:
        return self._content[start:stop]


def open_object(
    index: ChunkIndex, wanted: Wanted, allocate: Allocate | None, *, for_parts: bool
) -> StoredObject:
    """The one object that holds the wanted tiles, for the caller to close."""
    array, (first, address) = index.array, wanted[0]
    try:
        with ExitStack() as held:
            reader = held.enter_context(index.open(address, for_blocks=for_parts))
            if array.store.remote and not for_parts:
                reader = _all_at_once(index, first, address, reader, allocate, held) or reader
            tables = {}
            for tile, place in wanted:
                if (table := index.table(tile.cell, place, reader)) is not None:
                    tables[tile.cell] = table
                    warn_if_grown(array, tile, table)
            if array.options.chunk_cache:  # a version that was only assumed may be all that is used
                reader.stat()
            kept = held.pop_all()
    except Absent:
        index.check_absent(first.cell)
        return StoredObject()
    if not tables:
        return _OneChunk(index, address, reader)
    return ManyChunks(index, address.key, reader, lambda tile: tile.pick(tables[tile.cell]), kept)


def borrow(array: StoredArray, size: int) -> AbstractContextManager[None]:
    """Count so many bytes from a server against the memory budget."""
    return threads.fetched_bytes().borrow(size, array.options.remote.memory_bytes)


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
    if (expected := 2 * decoded_size(array, tile) + index_size) > budget:
        return None
    with ExitStack() as borrowed:
        borrowed.enter_context(borrow(array, expected))
        if (content := reader.read_all(budget, allocate)) is None:
            return None
        stack.enter_context(borrowed.pop_all())
    return _InMemory(content, reader.version)


def _read_each(
    array: StoredArray, reader: Reader, spans: Sequence[Span], allocate: Allocate | None
) -> list[memoryview]:
    read = partial(_read, reader, allocate)
    if array.store.remote and not isinstance(reader, _InMemory):
        return threads.fetch_each(read, spans, array.options.remote.concurrency)
    return list(map(read, spans))


def _read(reader: Reader, allocate: Allocate | None, span: Span) -> memoryview:
    return reader.read(*span, allocate) if span[0] < span[1] else NOTHING


def _length(spans: Sequence[Span]) -> int:
    return sum([stop - start for start, stop in spans])


def decoded_size(array: StoredArray, tile: Tile) -> int:
    return tile.items * array.meta.dtype.itemsize


def _check_length(size: int, expected: int) -> None:
    if size > expected:
        raise _too_long(size, expected)
    Size(expected).require(size)


def _too_long(size: int | None, limit: int) -> CorruptDataError:
    return corrupt(
        f"A chunk is stored in {size} bytes, but its codecs never make more than {limit}."
    )
