"""Taking a turn: planning against the store as it is, once no other writer is in the way."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Protocol, TypeVar

from xr_backend.errors import StoreError, XrBackendError
from xr_backend.runtime import pool
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store
from xr_backend.stores.local import LocalStore
from xr_backend.write.commit import holds, recovery, tickets, tree
from xr_backend.write.commit.area import Overtaken
from xr_backend.write.commit.change import Change
from xr_backend.write.commit.sessions import InPlace
from xr_backend.write.commit.tickets import Ticket
from xr_backend.write.commit.transaction import Transaction, Write

_ATTEMPTS = 5


class _Planned(Protocol):
    @property
    def change(self) -> Change: ...


P = TypeVar("P", bound=_Planned)


def transact(
    store: Store,
    options: Options,
    top: str,
    plan: Callable[[], P],
    carry_out: Callable[[P, Write], list],
    *,
    only_values: bool = False,
) -> P:
    """Plan, carry out and commit a write at or under the group or array `top`.

    A write that another overtakes is planned again, and is then made or refused as if it had come
    second. One that changes `only_values` waits for nobody.
    """
    with ExitStack() as stack:
        stack.callback(pool.patient.reset, pool.patient.set(True))
        if isinstance(store, LocalStore) and not os.path.exists(store.root):
            stack.callback(store.prune, "")
        if not store.takes_any_key:  # a fork is merged with no regard for what was written since
            stack.enter_context(store.exclusive("zarr.json"))
        for left in reversed(range(_ATTEMPTS)):
            with ExitStack() as turn:
                planned, write = _take_turn(store, options, top, plan, only_values, turn)
                try:
                    write.begin()
                    write.commit(carry_out(planned, write))
                    break
                except BaseException as error:
                    overtaken = isinstance(error, Overtaken) or _lost_its_area(write, error)
                    write.abort()
                    if not (left and overtaken):
                        raise
                finally:
                    write.end()
    return planned


def _take_turn(
    store: Store,
    options: Options,
    top: str,
    plan: Callable[[], P],
    only_values: bool,
    turn: ExitStack,
) -> tuple[P, Write]:
    def with_ticket(planned: P, group: str) -> tuple[P, Write]:
        ticket = Ticket.issue(store, planned.change.claims, group)
        turn.callback(ticket.end, settled=False)  # if an interrupt comes before the write begins
        return planned, Transaction(planned.change, ticket)

    if not store.takes_any_key:
        return (planned := plan()), InPlace(planned.change)
    if only_values:
        if store.lists_cheaply:  # elsewhere each of many writers would ask after all the others
            recovery.remove_dead_areas(store, options, top)
        try:
            return with_ticket(plan(), top)
        except XrBackendError:  # it may have met a replacement that is half made
            if not _owning(tickets.tickets(store, options, [""]), [top]):
                return with_ticket(plan(), top)
    waits = holds.pauses(options, "are still at work on the same arrays")
    while True:
        with tickets.metadata_lock(store, options):
            others = recovery.living(store, options, top)
            # What lies under a folder that another write owns may be half made.
            ahead = [t for t in others if any(tree.is_under(top, p) for p in t.claims.owned)]
            if not ahead and not (
                ahead := _owning(others, (planned := plan()).change.claims.owned)
            ):
                return with_ticket(planned, "")
        while not ahead[0].is_over():
            next(waits)


def _owning(others: list[Ticket], paths: list[str]) -> list[Ticket]:
    return [ticket for ticket in others if tickets.overlap(ticket.claims.owned, paths)]


def _lost_its_area(write: Write, error: BaseException) -> bool:
    """Whether a file went missing because another writer replaced the folder around it."""
    with suppress(StoreError):
        vanished = isinstance(error, StoreError) and isinstance(error.__cause__, FileNotFoundError)
        return vanished and write.area is not None and not write.area.is_open()
    return False
