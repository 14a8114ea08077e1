"""The read loop: plan, fetch, decode, sink."""

from __future__ import annotations

from xr_backend.catalog.stored import StoredArray
from xr_backend.read.fetch.stage import fetch
from xr_backend.read.plan import Plan
from xr_backend.read.stages import Decoder
from xr_backend.runtime import threads
from xr_backend.stores.base import Allocate


def read(
    array: StoredArray,
    plan: Plan,
    decoder: Decoder,
    *,
    width: int = threads.CORES,
    allocate: Allocate | None = None,
    in_parts: bool = False,
    joins: bool = False,
) -> None:
    """Take every tile of the plan to the decoder's sink, on up to `width` cores.

    `allocate`, if given, provides the memory that stored bytes are fetched into. With `in_parts`,
    the sink uses only the wanted values, so the rest of a chunk may be left unread. If it `joins`,
    a tile may span many local files, whatever the decoder.
    """
    fetch(array, plan, decoder, width, allocate, in_parts=in_parts, joins=joins)
    decoder.flush()
