"""How writers know of each other: a ticket for each write, and one lock for the metadata."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from xr_backend.catalog.zarr.files import join
from xr_backend.errors import StoreError
from xr_backend.runtime import threads
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store
from xr_backend.stores.keys import is_safe
from xr_backend.stores.locks import thread_lock
from xr_backend.write.commit import holds
from xr_backend.write.commit.area import WRITES, Area, Overtaken, prune_writes
from xr_backend.write.commit.holds import Hold
from xr_backend.write.commit.tree import is_under


@dataclass
class Claims:
    """What a write touches, by path. It is on record, so that others can clear up after a kill."""

    owned: list[str] = field(default_factory=list)  # no other write may own any of these
    shared: list[str] = field(default_factory=list)  # arrays of which only values change
    new: list[str] = field(default_factory=list)  # arrays where there is none
    grown: dict[str, list[int]] = field(default_factory=dict)  # arrays, and their new shapes

    @classmethod
    def parse(cls, note: Any) -> Claims:
        """A record that is missing or damaged claims nothing."""
        with suppress(TypeError):
            claims = cls(**note)
            paths = [*claims.owned, *claims.shared, *claims.new, *claims.grown]
            if isinstance(claims.grown, dict) and all(p == "" or is_safe(p) for p in paths):
                return claims
        return cls()


def overlap(first: Iterable[str], second: list[str]) -> bool:
    return any(is_under(a, b) or is_under(b, a) for a in first for b in second)


@dataclass(frozen=True)
class Ticket:
    area: Area
    claims: Claims
    hold: Hold | None = None  # None for that of another writer

    @classmethod
    def issue(cls, store: Store, claims: Claims, group: str = "") -> Ticket:
        hold = None
        while hold is None:  # another writer may take a new ticket for a dead one
            area = Area(store, join(group, f"{WRITES}/{uuid.uuid4().hex}"))
            hold = _take(store, area.key("ticket"), asdict(claims))
        return cls(area, claims, hold)

    def seized(self) -> Ticket | None:
        """The ticket as our own, if its writer has ended or died."""
        store, key = self.area.store, self.area.key("ticket")
        if (hold := _take(store, key, None)) is None:
            return None
        return Ticket(self.area, Claims.parse(holds.note_of(store, key)), hold)

    def is_over(self) -> bool:
        """Whether its writer has ended or died."""
        store, key = self.area.store, self.area.key("ticket")
        if store.tag(key) is None:
            return True
        if (hold := _take(store, key, None)) is not None:
            hold.release(remove=False)
        return hold is not None

    def check(self) -> None:
        self.area.check()
        require(self.hold)

    def end(self, *, settled: bool = True) -> None:
        """Unless the store is `settled`, the ticket stays for the next writer to clear up."""
        assert self.hold is not None
        self.hold.release(remove=settled)
        if settled:
            with suppress(StoreError):
                self.area.remove()


def tickets(store: Store, options: Options, groups: Iterable[str]) -> list[Ticket]:
    """Those that lie in these groups."""

    def read(path: str) -> Ticket:
        area = Area(store, path)
        return Ticket(area, Claims.parse(holds.note_of(store, area.key("ticket"))))

    folders = {join(group, WRITES) for group in groups}
    paths = [f"{f}/{name}" for f in folders for name in store.folders(f) or () if name != "lock"]
    return threads.fetch_each(read, paths, store.at_once(options))


@contextmanager
def metadata_lock(store: Store, options: Options) -> Iterator[Hold]:
    waits = holds.pauses(options, "hold the store's metadata")
    with thread_lock(store.place("zarr.json")):
        while (hold := _take(store, f"{WRITES}/lock", None)) is None:
            next(waits)
        try:
            yield hold
        finally:
            hold.release()
            with suppress(StoreError):
                prune_writes(store)


def require(hold: Hold | None) -> None:
    if hold is None or not hold.is_ours():
        raise Overtaken("This write stalled for so long that another took it to have died.")


def _take(store: Store, key: str, note: Any) -> Hold | None:
    with thread_lock(store.place(WRITES)):  # or it could be pruned meanwhile
        return holds.take(store, key, note)
