"""Taking a turn: planning against the store as it is, once no other writer is in the way."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Protocol, TypeVar

from xr_backend.errors import StoreError
from xr_backend.options import Options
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
    top: str | None,
    plan: Callable[[], P],
    carry_out: Callable[[P, Write], list],
) -> P:
    """Plan, carry out and commit a write at or under the group or array `top`.

    With no `top`, it changes only values, and so waits for nobody. A write that another overtakes
    is planned again, and is then made or refused as if it had come second.
    """
    is_new = isinstance(store, LocalStore) and not os.path.exists(store.root)
    try:
        for _ in range(_ATTEMPTS - 1):
            with suppress(_Again):
                return _attempt(store, options, top, plan, carry_out, again=True)
        return _attempt(store, options, top, plan, carry_out, again=False)
    finally:
        if is_new:
            store.prune("")


class _Again(Exception):
    pass


def _attempt(
    store: Store,
    options: Options,
    top: str | None,
    plan: Callable[[], P],
    carry_out: Callable[[P, Write], list],
    *,
    again: bool,
) -> P:
    write: Write
    with ExitStack() as stack:
        if not store.takes_any_key:
            if top is not None:
                stack.enter_context(store.exclusive("zarr.json"))
            write = InPlace((planned := plan()).change)
        elif top is None:
            change = (planned := plan()).change
            write = Transaction(change, Ticket.issue(store, change.claims))
        else:
            planned, ticket = _wait_for_turn(store, options, top, plan)
            write = Transaction(planned.change, ticket)
        stack.callback(write.end)
        try:
            write.begin()
            write.commit(carry_out(planned, write))
        except BaseException as error:
            overtaken = isinstance(error, Overtaken) or _lost_its_area(write, error)
            write.abort()
            if again and overtaken:
                raise _Again from error
            raise
    return planned


def _wait_for_turn(
    store: Store, options: Options, top: str, plan: Callable[[], P]
) -> tuple[P, Ticket]:
    waits = holds.pauses(options, "are still at work on the same arrays")
    while True:
        with tickets.metadata_lock(store, options):
            others = recovery.living(store, options)
            # What lies under a folder that another write owns may be half made.
            ahead = [t for t in others if any(tree.is_under(top, p) for p in t.claims.owned)]
            if not ahead:
                claims = (planned := plan()).change.claims
                ahead = [t for t in others if tickets.overlap(t.claims.owned, claims.owned)]
            if not ahead:
                return planned, Ticket.issue(store, claims)
        while not ahead[0].is_over():
            next(waits)


def _lost_its_area(write: Write, error: BaseException) -> bool:
    """Whether a file went missing because another writer replaced the folder around it."""
    with suppress(StoreError):
        vanished = isinstance(error, StoreError) and isinstance(error.__cause__, FileNotFoundError)
        return vanished and write.area is not None and not write.area.is_open()
    return False
