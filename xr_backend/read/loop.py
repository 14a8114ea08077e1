"""The read loop: plan, fetch, decode, sink."""

from __future__ import annotations

from xr_backend.catalog.stored import StoredArray
from xr_backend.read.fetch.stage import fetch
from xr_backend.read.parts import Parting
from xr_backend.read.plan import Plan
from xr_backend.read.stages import Decoder
from xr_backend.runtime import threads
from xr_backend.stores.base import Allocate

_THREADED_BYTES = 2**19  # a smaller read takes less time than waking a thread saves


def read(
    array: StoredArray,
    plan: Plan,
    decoder: Decoder,
    *,
    width: int = threads.CORES,
    allocate: Allocate | None = None,
    in_parts: bool = False,
) -> None:
    """Take every tile of the plan to the decoder's sink, on up to `width` cores.

    `allocate`, if given, provides the memory that stored bytes are fetched into. With `in_parts`,
    the sink uses only the wanted values, so the rest of a chunk may be left unread.
    """
    if plan.decoded_items * array.meta.dtype.itemsize < _THREADED_BYTES:
        width = 1
    fetch(
        array,
        plan,
        decoder.decode,
        tile_items=decoder.tile_items,
        width=width,
        allocate=allocate,
        recall=decoder.recall if array.options.chunk_cache else None,
        parting=Parting.of(array) if in_parts else None,
    )
    decoder.flush()
