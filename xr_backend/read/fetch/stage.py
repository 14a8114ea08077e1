"""The fetch stage: it hands each tile's stored chunks to a decoder, as suits the store."""

from __future__ import annotations

import math

from xr_backend.catalog.index import chunk_index
from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.consolidated import MAY_BE_STALE
from xr_backend.errors import CorruptDataError, MissingChunkError
from xr_backend.read.fetch.chunk_files import has_chunk_files
from xr_backend.read.fetch.local import ChunkFiles, Local, ShardFiles
from xr_backend.read.fetch.prefetched import FromMemory, Prefetch, Prefetched, StoredChunks, TooMuch
from xr_backend.read.fetch.remote import Remote
from xr_backend.read.fetch.visits import Fetch
from xr_backend.read.parts import Parting
from xr_backend.read.plan import Plan
from xr_backend.read.stages import Decoder, FileDecoder
from xr_backend.stores.base import Allocate

_THREADED_BYTES = 2**19  # a smaller read takes less time than waking a thread saves


def fetch(
    array: StoredArray,
    plan: Plan,
    decoder: Decoder,
    width: int,
    allocate: Allocate | None,
    *,
    in_parts: bool,
) -> None:
    """Cut the plan into tiles, and have each decoded, on up to `width` cores."""
    in_memory = isinstance(array, Prefetched)
    reads_files = isinstance(decoder, FileDecoder) and allocate is None
    # With many chunks along an axis, this plan is also far quicker to make.
    joined = plan.as_one_shard() if reads_files and has_chunk_files(array) else None
    parting = Parting.of(array, joined or plan) if in_parts and not in_memory else None
    kind: type[Fetch]
    if in_memory:
        kind = FromMemory
    elif array.store.remote:
        kind = Remote
    elif joined and not parting:
        kind, plan = ChunkFiles, joined
    else:
        kind = ShardFiles if reads_files and array.meta.sharding else Local
    if plan.decoded_items * array.meta.dtype.itemsize < _THREADED_BYTES:
        width = 1
    _run(kind(chunk_index(array), plan, decoder, width, allocate, parting))


def can_prefetch(array: StoredArray) -> bool:
    """Whether it is worth fetching chunks before they can be decoded. A cache may hold them."""
    return array.store.remote and not array.options.chunk_cache


def prefetch(array: StoredArray, plan: Plan, expected: int) -> StoredChunks | None:
    """Fetch the wanted values now, to decode later. The caller then answers for the memory.

    None if parts of chunks turn out to take far more than the `expected` bytes.
    """
    chunks, parting = StoredChunks(), Parting.of(array, plan)
    room = 2 * expected + parting.least_saved if parting else math.inf
    try:
        _run(Prefetch(chunk_index(array), plan, chunks, 1, parting=parting, room=room))
    except TooMuch:
        return None
    return chunks


def _run(fetch: Fetch) -> None:
    try:
        fetch.run()
    except (CorruptDataError, MissingChunkError) as error:
        error.args += (MAY_BE_STALE,) if fetch.index.array.consolidated else ()
        raise
