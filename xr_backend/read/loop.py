"""The read loop: plan, fetch, decode, sink."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

from xr_backend.catalog.stored import StoredArray
from xr_backend.read import cached
from xr_backend.read.fetch.stage import fetch
from xr_backend.read.holes import HoleWatch
from xr_backend.read.plan import Plan, Tile
from xr_backend.read.stages import Decoder, Pieces, Sink
from xr_backend.runtime import threads
from xr_backend.stores.base import Allocate

_THREADED_BYTES = 2**19  # a smaller read takes less time than waking a thread saves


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
    recall = partial(cached.recall, array, sink) if array.options.chunk_cache else None

    def use(tile: Tile, pieces: Pieces, version: Hashable | None) -> None:
        decoded = decoder.decode(tile, pieces, sink.landing(tile))
        if recall and version is not None:
            cached.keep(array, tile, version, decoded)
        sink.take(tile, decoded)

    tile_items = sink.tile_items
    fetch(array, plan, use, tile_items=tile_items, width=width, allocate=allocate, recall=recall)
    if isinstance(sink, HoleWatch):
        sink.warn()
