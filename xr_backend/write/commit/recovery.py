"""Clearing up after writes that failed or were killed."""

from __future__ import annotations

from contextlib import suppress

from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr import v3
from xr_backend.catalog.zarr.files import Documents
from xr_backend.errors import StoreError
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store
from xr_backend.write.commit import journal, swap, tree
from xr_backend.write.commit.change import is_leftover
from xr_backend.write.commit.publish import erase_beyond
from xr_backend.write.commit.tickets import Ticket, tickets


def living(store: Store, options: Options, top: str) -> list[Ticket]:
    """The tickets of other writers, once the dead are cleared up. Hold the metadata lock."""
    journal.recover(store, options)
    found = []
    for ticket in tickets(store, options, ["", top]):
        if (dead := ticket.seized()) is None:
            found.append(ticket)
            continue
        settled = False
        try:
            dead.area.close()
            swap.recover(dead.area, options)
            for path in dead.claims.owned:
                swap.sweep(store, path)
            remove_strays(dead, options, within_shards=True)
            settled = True
        finally:
            dead.end(settled=settled)
    return found


def remove_dead_areas(store: Store, options: Options, group: str) -> None:
    """Those of writes of values alone, which leave nothing else, and so need no lock."""
    for ticket in tickets(store, options, [group]):
        if not ticket.claims.owned and (dead := ticket.seized()) is not None:
            dead.end(settled=not dead.claims.owned)


def remove_strays(ticket: Ticket, options: Options, *, within_shards: bool) -> None:
    """The chunks of arrays that never came to be, and of appends that never were committed."""
    store, claims = ticket.area.store, ticket.claims
    with suppress(StoreError):  # a task may be about to move a shard from there
        store.delete_tree(ticket.area.key("new"))
    for path in claims.new:
        if path and is_leftover(store, path):
            store.delete_tree(path)
            for above in reversed(tree.ancestors(path)[1:]):
                store.prune(above)
    for path, shape in claims.grown.items():
        document = Documents(store, options).get(tree.key_of(path)) or {}
        shown = tuple(document.get("shape", ()))
        if len(shown) == len(shape) and list(shown) != shape:
            grown = document | {"shape": list(map(max, shown, shape))}
            array = StoredArray(
                store, path, v3.parse_array(grown, options.limits, options.extra_codecs), options
            )
            erase_beyond(array, shown, within_shards=within_shards)
