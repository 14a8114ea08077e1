"""Fetching stored chunks from one version of one object."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

import numpy as np
from numpy.typing import NDArray

from xr_backend.arrays import cache, stale, threads
from xr_backend.arrays.plan import Tile
from xr_backend.arrays.stored import StoredArray
from xr_backend.errors import CorruptDataError, MetadataError
from xr_backend.format.grid import Axis
from xr_backend.stores.base import Absent, Allocate, Changed, Reader

Pieces = list[memoryview | None]
"""A tile's stored chunks, in the order of its stack. None stands for an absent chunk."""

_LOCAL_BATCH_BYTES = 2**20  # still in cache when it is decoded
_REMOTE_BATCH_BYTES = 32 * 2**20
_REMEDY = "Copy or write this object again, or leave the variable out with drop_variables=."


class Shard:
    """The chunks of one object. This base class is one that is absent."""

    version: Hashable | None = None

    def batches(self, tiles: list[Tile]) -> list[list[Tile]]:
        """The tiles, in lists that are each best fetched at once."""
        return [tiles]

    def fetch(
        self, tiles: Sequence[Tile], allocate: Allocate | None
    ) -> AbstractContextManager[list[Pieces]]:
        """Each tile's pieces, which count against the memory budget until the context ends."""
        return nullcontext([[None] * tile.count for tile in tiles])


class _SingleChunk(Shard):
    """An object of an array that has no shards."""

    def __init__(self, array: StoredArray, reader: Reader) -> None:
        self.array, self.reader = array, reader
        if array.options.chunk_cache:
            reader.stat()
            self.version = reader.version

    @contextmanager
    def fetch(self, tiles: Sequence[Tile], allocate: Allocate | None) -> Iterator[list[Pieces]]:
        (tile,) = tiles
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
        self.counts, self.table = table.shape[:-1], table.reshape(-1, 2)
        self._entries: dict[int, NDArray[np.int64]] = {}

    def entries(self, tile: Tile) -> NDArray[np.int64]:
        """The offset and size of each of the tile's chunks; -1 for those that are absent."""
        if id(tile) not in self._entries:
            self._entries[id(tile)] = self.table[tile.numbers(self.counts)]
        return self._entries[id(tile)]

    def batches(self, tiles: list[Tile]) -> list[list[Tile]]:
        most = _REMOTE_BATCH_BYTES if self.array.store.remote else _LOCAL_BATCH_BYTES
        batches: list[list[Tile]] = []
        size = most
        for tile in sorted(tiles, key=lambda tile: self.entries(tile)[0, 0]):
            if size >= most:
                batches.append([])
                size = 0
            batches[-1].append(tile)
            size += sum(self.entries(tile)[:, 1].tolist())
        if len(batches) > 1:
            self.reader.expect(
                lambda: merge_spans(*self._stored(tiles), self.array.store.max_gap)[0]
            )
        return batches

    def _stored(self, tiles: Sequence[Tile]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        offsets, sizes = np.concatenate([self.entries(tile) for tile in tiles]).T
        return offsets, sizes

    @contextmanager
    def fetch(self, tiles: Sequence[Tile], allocate: Allocate | None) -> Iterator[list[Pieces]]:
        offsets, sizes = self._stored(tiles)
        limit = self.array.meta.chain.max_encoded_size(tiles[0].chunk_shape)
        if (largest := int(sizes.max())) > limit:
            raise _too_long(largest, limit)
        if self.content is None:
            spans, owners = merge_spans(offsets, sizes, self.array.store.max_gap)
            borrowed = _borrow(self.array, sum(stop - start for start, stop in spans))
        else:
            spans, owners, borrowed = [(0, len(self.content))], [0] * len(sizes), nullcontext()
        with borrowed:
            data = self._read(spans, allocate) if self.content is None else [self.content]
            pieces = [
                None if size < 0 else data[n][(at := offset - spans[n][0]) : at + size]
                for offset, size, n in zip(offsets.tolist(), sizes.tolist(), owners, strict=True)
            ]
            edges = np.cumsum([tile.count for tile in tiles]).tolist()
            yield [pieces[stop - t.count : stop] for t, stop in zip(tiles, edges, strict=True)]

    def _read(self, spans: list[tuple[int, int]], allocate: Allocate | None) -> list[memoryview]:
        def read(span: tuple[int, int]) -> memoryview:
            start, stop = span
            data = self.reader.read(start, stop, allocate) if stop > start else memoryview(b"")
            if len(data) != stop - start:
                raise CorruptDataError(f"The shard ends before byte {stop}. {_REMEDY}")
            return data

        if not any(stop > start for start, stop in spans):
            self.reader.stat()  # nothing else would show that a remembered index is out of date
        if self.array.store.remote:
            return threads.fetch_each(read, spans, self.array.options.remote.concurrency)
        return list(map(read, spans))


def merge_spans(
    offsets: NDArray[np.int64], sizes: NDArray[np.int64], max_gap: int
) -> tuple[list[tuple[int, int]], list[int]]:
    """(start, stop) spans that hold all the entries of size 0 or more, and which holds each."""
    spans: list[tuple[int, int]] = []
    owners = [0] * len(sizes)
    starts, stops = offsets.tolist(), (offsets + sizes).tolist()
    first = last = -max_gap - 2
    for n in offsets.argsort().tolist():
        if starts[n] < 0:
            continue
        if starts[n] > last + max_gap:
            spans.append((first, last))
            first = starts[n]
        if stops[n] > last:
            last = stops[n]
        owners[n] = len(spans) - 1
    return [*spans, (first, last)][1:], owners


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
    sizes = list(map(Axis.size, meta.shards, cell))
    counts = tuple(n // chunk for n, chunk in zip(sizes, wanted.chunk_shape, strict=True))
    index_size = meta.sharding.index_size(counts)

    content = None
    if array.store.remote and 2 * wanted.count > _chunks_in_bounds(array, wanted):
        expected = 2 * _decoded_bytes(array, wanted) + index_size
        if expected <= (budget := array.options.remote.memory_bytes):
            with ExitStack() as borrowed:
                borrowed.enter_context(_borrow(array, expected))
                if (content := reader.read_all(budget, allocate)) is not None:
                    stack.enter_context(borrowed.pop_all())
    if content is not None:
        index = content[-index_size:] if meta.sharding.at_end else content[:index_size]
        return meta.sharding.decode_index(index, counts, len(content)), content
    index = reader.read_tail(index_size) if meta.sharding.at_end else reader.read(0, index_size)
    if reader.size is None:
        reader.stat()
    assert reader.size is not None
    return meta.sharding.decode_index(index, counts, reader.size), None


def _chunks_in_bounds(array: StoredArray, tile: Tile) -> int:
    """How many chunks of the tile's shard lie within the array."""
    axes = zip(array.meta.shards, tile.cell, array.meta.shape, tile.chunk_shape, strict=True)
    return math.prod(
        -(-min(grid.size(cell), length - grid.start(cell)) // chunk)
        for grid, cell, length, chunk in axes
    )


def _decoded_bytes(array: StoredArray, tile: Tile) -> int:
    return tile.count * math.prod(tile.chunk_shape) * array.meta.dtype.itemsize


def _borrow(array: StoredArray, size: int) -> AbstractContextManager[None]:
    if not array.store.remote:
        return nullcontext()
    return threads.fetched_bytes().borrow(size, array.options.remote.memory_bytes)


def _too_long(size: int | None, limit: int) -> CorruptDataError:
    return CorruptDataError(
        f"A chunk is stored in {size} bytes, but its codecs never make more than {limit}. {_REMEDY}"
    )
