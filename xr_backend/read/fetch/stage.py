"""The fetch stage: it hands each tile's stored chunks to a decoder, as suits the store."""

from __future__ import annotations

import math

from xr_backend.catalog.formats import chunk_index
from xr_backend.catalog.index import BatchIndex, ChunkIndex
from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.consolidated import MAY_BE_STALE
from xr_backend.errors import CorruptDataError, MissingChunkError
from xr_backend.read.fetch.chunk_files import has_chunk_files
from xr_backend.read.fetch.local import ChunkFiles, JoinedFiles, Local, ShardFiles
from xr_backend.read.fetch.prefetched import FromMemory, Prefetch, Prefetched, StoredChunks, TooMuch
from xr_backend.read.fetch.remote import FromServer
from xr_backend.read.fetch.visits import Fetch
from xr_backend.read.parts import Parting
from xr_backend.read.plan import Plan
from xr_backend.read.stages import Decoder, FileDecoder
from xr_backend.stores.base import Allocate, Changed

_THREADED_BYTES = 2**19  # a smaller read takes less time than waking a thread saves
_GAP_BYTES = 2**22


def fetch(
    array: StoredArray,
    plan: Plan,
    decoder: Decoder,
    width: int,
    allocate: Allocate | None,
    *,
    in_parts: bool,
    joins: bool,
) -> None:
    """Cut the plan into tiles, and have each decoded, on up to `width` cores."""
    meta, in_memory = array.meta, isinstance(array, Prefetched)
    reads_files = isinstance(decoder, FileDecoder) and allocate is None
    joins = joins and allocate is None and JoinedFiles.suit(array)
    # With many chunks along an axis, this plan is also far quicker to make.
    joined = plan.as_one_shard() if (reads_files or joins) and has_chunk_files(array) else None
    parting = Parting.of(array, joined or plan) if in_parts and not in_memory else None
    kind: type[Fetch]
    if in_memory:
        kind = FromMemory
    elif array.store.remote:
        kind = FromServer
    elif joined and not parting:
        kind, plan = ChunkFiles if reads_files else JoinedFiles, joined
    else:
        kind = ShardFiles if reads_files and (meta.sharding or meta.in_one_object) else Local
    if plan.decoded_items * meta.dtype.itemsize < _THREADED_BYTES:
        width = 1
    _run(kind(*_indexed(array, plan, parting), decoder, width, allocate, parting))


def can_prefetch(array: StoredArray) -> bool:
    """Whether it is worth fetching chunks before they can be decoded. A cache may hold them."""
    return array.store.remote and not array.options.chunk_cache


def prefetch(array: StoredArray, plan: Plan, expected: int) -> StoredChunks | None:
    """Fetch the wanted values now, to decode later. The caller then answers for the memory.

    None if parts of chunks, or a file's chunks with what lies between them, turn out to take far
    more than the `expected` bytes.
    """
    chunks, parting = StoredChunks(), Parting.of(array, plan)
    room = 2 * expected + parting.least_saved if parting else math.inf
    if array.meta.in_one_object:
        room = 2 * expected + _GAP_BYTES
    try:
        _run(Prefetch(*_indexed(array, plan, parting), chunks, 1, parting=parting, room=room))
    except TooMuch:
        return None
    return chunks


def _indexed(array: StoredArray, plan: Plan, parting: Parting | None) -> tuple[ChunkIndex, Plan]:
    index = chunk_index(array, in_parts=parting is not None)
    return index, plan.as_one_shard() if isinstance(index, BatchIndex) else plan


def _run(fetch: Fetch) -> None:
    try:
        fetch.run()
    except (CorruptDataError, MissingChunkError) as error:
        error.args += (MAY_BE_STALE,) if fetch.index.array.consolidated else ()
        raise
    except Changed as error:
        error.args += fetch.index.if_changed
        raise
