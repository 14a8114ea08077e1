"""The read loop: plan, fetch, decode, sink."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np

from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.consolidated import MAY_BE_STALE
from xr_backend.errors import CorruptDataError, MissingChunkError
from xr_backend.read.fetch.batches import Batch
from xr_backend.read.fetch.shard import Shard, open_shard
from xr_backend.read.holes import HoleWatch
from xr_backend.read.plan import Plan, Tile
from xr_backend.read.stages import Decoded, Decoder, Pieces, Sink
from xr_backend.runtime import cache, threads
from xr_backend.runtime.scratch import Scratch
from xr_backend.stores.base import Allocate, Changed

_FETCHED = Scratch()
_THREADED_BYTES = 2**19  # a smaller read takes less time than waking a thread saves
_ATTEMPTS = 4


def read(
    array: StoredArray,
    plan: Plan,
    decoder: Decoder,
    sink: Sink,
    *,
    width: int = threads.CORES,
    allocate: Allocate | None = None,
) -> None:
    """Give the sink every tile of the plan, decoding on up to `width` cores.

    `allocate`, if given, provides the memory that stored bytes are fetched into.
    """
    if plan.decoded_items * array.meta.dtype.itemsize < _THREADED_BYTES:
        width = 1
    if array.options.missing_chunks in ("warn", "raise"):
        sink = HoleWatch(array, sink)

    def read_shard(numbered: tuple[int, Tile]) -> None:
        number, wanted = numbered
        # A thread keeps a shard to itself until there are too few left to go round.
        shared = array.store.remote or len(plan) - number <= width
        ShardRead(array, wanted, decoder, sink, width if shared else 1, allocate).run()

    if array.store.remote:
        in_flight = min(len(plan), array.options.remote.concurrency)
        threads.wait_each(read_shard, enumerate(plan), in_flight)
    else:
        threads.compute_each(read_shard, enumerate(plan.spread(width)), min(len(plan), width))
    if isinstance(sink, HoleWatch):
        sink.warn()


@dataclass
class ShardRead:
    """The part of a read that lies in one object."""

    array: StoredArray
    wanted: Tile
    decoder: Decoder
    sink: Sink
    width: int = 1
    allocate: Allocate | None = None
    _begun: bool = field(default=False, init=False)

    def run(self) -> None:
        """Read one version of the object, starting again if it changes before any is used."""
        with self.array.location(self.array.key(self.wanted.cell)):
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    with open_shard(self.array, self.wanted, self.allocate) as shard:
                        return self._read(shard)
                except Changed:
                    if self._begun or attempt == _ATTEMPTS:
                        raise
                except (CorruptDataError, MissingChunkError) as error:
                    error.args += (MAY_BE_STALE,) if self.array.consolidated else ()
                    raise

    def _read(self, shard: Shard) -> None:
        options = self.array.options
        if options.chunk_cache and shard.version is not None:
            tiles = [tile for tile in self.wanted.cut(1) if not self._recall(shard, tile)]
        else:
            tiles = self.wanted.cut(
                max(1, self.sink.tile_items // math.prod(self.wanted.chunk_shape))
            )
        batches = shard.batches(tiles) if tiles else []
        if self.array.store.remote:
            in_flight = min(len(batches), options.remote.concurrency)
            threads.wait_each(lambda batch: self._read_remote(shard, batch), batches, in_flight)
        else:
            width = min(len(batches), self.width)
            threads.compute_each(lambda batch: self._read_local(shard, batch), batches, width)

    def _read_local(self, shard: Shard, batch: Batch) -> None:
        _FETCHED.start_over()
        with shard.fetch(batch, self.allocate or _FETCHED.allocate) as pieces:
            for job in zip(batch.tiles, pieces, strict=True):
                self._decode(shard, *job)

    def _read_remote(self, shard: Shard, batch: Batch) -> None:
        with shard.fetch(batch, self.allocate) as pieces:
            jobs: Iterable[tuple[Tile, Pieces]] = zip(batch.tiles, pieces, strict=True)
            width = min(len(batch.tiles), self.width)
            threads.compute_on_pool(lambda job: self._decode(shard, *job), jobs, width)

    def _decode(self, shard: Shard, tile: Tile, pieces: Pieces) -> None:
        threads.check_interrupt()
        decoded = self.decoder.decode(tile, pieces, self.sink.landing(tile))
        budget = self.array.options.chunk_cache
        if budget and shard.version is not None and _can_keep(decoded):
            kept = decoded.values.copy()
            kept.flags.writeable = False
            cache.CHUNKS.put(self._cache_key(shard, tile), kept, _weight(kept), budget)
        self._begun = True
        self.sink.take(tile, decoded)

    def _recall(self, shard: Shard, tile: Tile) -> bool:
        """Give the sink this chunk from the cache, if it is there."""
        threads.check_interrupt()
        values = cache.CHUNKS.get(self._cache_key(shard, tile))
        if values is not None:
            self._begun = True
            self.sink.take(tile, Decoded(values))
        return values is not None

    def _cache_key(self, shard: Shard, tile: Tile) -> Hashable:
        chunk = tuple(
            (a, int(c[0])) for r in tile.runs for a, c in zip(r.axes, r.chunks, strict=True)
        )
        array = self.array
        return (
            array.store.identity,
            array.path,
            array.fingerprint,
            tile.cell,
            shard.version,
            frozenset(chunk),
        )


def _can_keep(decoded: Decoded) -> bool:
    """Not objects that can be changed, since a result would share them with the cache."""
    values = decoded.values
    if decoded.holes is not None or not isinstance(values, np.ndarray):
        return False
    return values.dtype != object or set(map(type, values.flat)) <= {str, bytes}


def _weight(values: np.ndarray) -> int:
    """The memory that a chunk holds, with that of its strings or objects."""
    if not values.dtype.hasobject:
        return values.nbytes
    return values.nbytes + sum(map(len, values.flat))
