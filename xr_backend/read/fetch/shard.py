"""Fetching stored chunks from one version of one object."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.documents import LARGEST
from xr_backend.codecs.base import corrupt
from xr_backend.errors import CorruptDataError, MetadataError
from xr_backend.read.fetch import stale
from xr_backend.read.fetch.batches import Batch, Span, plan_batches
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Pieces
from xr_backend.runtime import cache, threads
from xr_backend.stores.base import Absent, Allocate, Changed, Reader

_LOCAL_BATCH_BYTES = 2**20  # still in cache when it is decoded
_REMOTE_BATCH_BYTES = 32 * 2**20


class Shard:
    """The chunks of one object. This base class is one that is absent."""

    version: Hashable | None = None

    def batches(self, tiles: list[Tile]) -> list[Batch]:
        return [Batch(tiles)]

    def fetch(
        self, batch: Batch, allocate: Allocate | None
    ) -> AbstractContextManager[list[Pieces]]:
        """Each tile's pieces, which count against the memory budget until the context ends."""
        return nullcontext([[None] * tile.count for tile in batch.tiles])


class _SingleChunk(Shard):
    """An object of an array that has no shards."""

    def __init__(self, array: StoredArray, reader: Reader) -> None:
        self.array, self.reader = array, reader
        if array.options.chunk_cache:
            reader.stat()
            self.version = reader.version

    @contextmanager
    def fetch(self, batch: Batch, allocate: Allocate | None) -> Iterator[list[Pieces]]:
        (tile,) = batch.tiles
        limit = self.array.meta.chain.max_encoded_size(tile.chunk_shape)
        with _borrow(self.array, _decoded_bytes(self.array, tile)):
            try:
                if (data := self.reader.read_all(limit, allocate)) is None:
                    raise _too_long(self.reader.size, limit)
            except Absent:
                _check_not_nested(self.array, tile.cell)
                data = None
            yield [[data]]


class _Indexed(Shard):
    """An object with an index of the chunks in it."""

    def __init__(
        self,
        array: StoredArray,
        reader: Reader,
        table: NDArray[np.int64],
        content: memoryview | None = None,
    ) -> None:
        self.array, self.reader, self.content, self.version = array, reader, content, reader.version
        self.table = table

    def batches(self, tiles: list[Tile]) -> list[Batch]:
        store = self.array.store
        least = _REMOTE_BATCH_BYTES if store.remote else _LOCAL_BATCH_BYTES
        batches = plan_batches(tiles, self.table, least, store.max_gap)
        limit = self.array.meta.chain.max_encoded_size(tiles[0].chunk_shape)
        if batches[0].largest > limit:
            raise _too_long(batches[0].largest, limit)
        if len(batches) > 1:
            self.reader.expect(
                lambda: plan_batches(tiles, self.table, LARGEST, store.max_gap)[0].spans
            )
        return batches

    def fetch(
        self, batch: Batch, allocate: Allocate | None
    ) -> AbstractContextManager[list[Pieces]]:
        if self.content is not None:
            return nullcontext(batch.pieces([self.content[a:b] for a, b in batch.spans]))
        if not batch.spans:
            self.reader.stat()  # nothing else would show that a remembered index is out of date
        if self.array.store.remote:
            return self._fetch_remote(batch, allocate)
        return nullcontext(batch.pieces([self._read(span, allocate) for span in batch.spans]))

    @contextmanager
    def _fetch_remote(self, batch: Batch, allocate: Allocate | None) -> Iterator[list[Pieces]]:
        read, width = partial(self._read, allocate=allocate), self.array.options.remote.concurrency
        with _borrow(self.array, sum(stop - start for start, stop in batch.spans)):
            yield batch.pieces(threads.fetch_each(read, batch.spans, width))

    def _read(self, span: Span, allocate: Allocate | None) -> memoryview:
        start, stop = span
        if stop == start:
            self.reader.stat()
            return memoryview(b"")
        data = self.reader.read(start, stop, allocate)
        if len(data) != stop - start:
            raise corrupt(f"The shard ends before byte {stop}.")
        return data


@contextmanager
def open_shard(array: StoredArray, wanted: Tile, allocate: Allocate | None) -> Iterator[Shard]:
    """The object that holds the wanted chunks. Using it raises `Changed` if it is replaced."""
    key = array.key(wanted.cell)
    name = _index_name(array, key)
    version, table = cache.INDEXES.get(name) or (None, None)
    try:
        with ExitStack() as stack:
            try:
                reader = stack.enter_context(array.store.open(key, version))
                if array.meta.sharding is None:
                    shard: Shard = _SingleChunk(array, reader)
                elif table is not None:
                    if array.options.chunk_cache:
                        reader.stat()
                    shard = _Indexed(array, reader, table)
                else:
                    table, content = _read_index(array, reader, wanted, allocate, stack)
                    shard = _Indexed(array, reader, table, content)
                    if reader.version is not None:
                        known = reader.version, table
                        cache.INDEXES.put(name, known, table.nbytes, cache.INDEX_BYTES)
            except Absent:
                _check_not_nested(array, wanted.cell)
                shard = Shard()
            if table is not None:
                stale.check_edges(array, wanted, table)
            yield shard
    except (Changed, CorruptDataError):
        cache.INDEXES.drop(name)
        raise


def forget_index(array: StoredArray, cell: tuple[int, ...]) -> None:
    """Make the next read of this shard fetch its index."""
    cache.INDEXES.drop(_index_name(array, array.key(cell)))


def _index_name(array: StoredArray, key: str) -> Hashable:
    return array.store.identity, key, array.meta.sharding and array.fingerprint


def _check_not_nested(array: StoredArray, cell: tuple[int, ...]) -> None:
    """An absent chunk must not read as fill if it is only stored under another key."""
    if (other := array.meta.other_key(cell)) is not None:
        with suppress(Absent), array.store.open(f"{array.path}/{other}".lstrip("/")) as reader:
            reader.stat()
            raise MetadataError(
                f"The chunk is stored as {other!r}, but the metadata has no dimension_separator "
                "to say so. Open with dask.config.set({'xr_backend.key_separator': '/'})."
            )


def _read_index(
    array: StoredArray, reader: Reader, wanted: Tile, allocate: Allocate | None, stack: ExitStack
) -> tuple[NDArray[np.int64], memoryview | None]:
    """The index and, if most of a remote shard is wanted, all of it from the same request."""
    meta, cell = array.meta, wanted.cell
    assert meta.sharding is not None
    counts = meta.chunk_counts(cell)
    index_size = meta.sharding.index_size(counts)

    content = None
    if array.store.remote and 2 * wanted.count > meta.chunks_in_bounds(cell):
        expected = 2 * _decoded_bytes(array, wanted) + index_size
        if expected <= (budget := array.options.remote.memory_bytes):
            with ExitStack() as borrowed:
                borrowed.enter_context(_borrow(array, expected))
                if (content := reader.read_all(budget, allocate)) is not None:
                    stack.enter_context(borrowed.pop_all())
    if content is not None:
        return meta.sharding.index_of(content, counts), content
    index = reader.read_tail(index_size) if meta.sharding.at_end else reader.read(0, index_size)
    if reader.size is None:
        reader.stat()
    assert reader.size is not None
    return meta.sharding.decode_index(index, counts, reader.size), None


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
