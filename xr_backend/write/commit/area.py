"""A folder that belongs to one write, and that takes objects only until the write has ended."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from xr_backend.errors import ConflictError, StoreError
from xr_backend.stores.base import Parts, Store
from xr_backend.stores.locks import thread_lock

WRITES = ".writes"
"""The folder that holds the areas of the writes that are under way.

It is at the store's root or, for a write of values alone, in their group: that may be all that the
writer is allowed to change.
"""


class Overtaken(ConflictError):
    """The store is no longer as the write found it. Planning again may succeed."""


@dataclass(frozen=True)
class Area:
    store: Store
    path: str
    always_open: bool = False  # for a `Delayed`, which has no beginning and no end

    def key(self, name: str) -> str:
        return f"{self.path}/{name}".rstrip("/")

    def open(self) -> None:
        self.store.volatile().put(self.key("open"), [b"1"])

    def is_open(self) -> bool:
        return self.always_open or self.store.tag(self.key("open")) is not None

    def check(self) -> None:
        self.store.check_writable()
        if not self.is_open():
            raise Overtaken(
                f"This write has ended: it failed elsewhere, or another writer replaced what it "
                f"writes to. On a cluster, check too that every worker sees {self.store.name!r}."
            )

    def put(self, name: str, parts: Parts) -> None:
        self.check()
        self.store.put(self.key(name), parts)
        if not self.is_open():  # it may have been removed before the object came
            with suppress(StoreError):
                self.store.delete(self.key(name))
                folder = self.key(name)
                while (folder := folder.rpartition("/")[0]).startswith(self.path):
                    self.store.prune(folder)
                self._prune_above()
            self.check()

    def close(self) -> None:
        self.store.delete(self.key("open"))

    def remove(self) -> None:
        self.store.delete_tree(self.path)
        self._prune_above()

    def _prune_above(self) -> None:
        self.store.prune(self.path)
        if (above := self.path.rpartition("/")[0]).rpartition("/")[2] == WRITES:
            prune_writes(self.store, above)


def prune_writes(store: Store, folder: str = WRITES) -> None:
    with thread_lock(store.place(WRITES)):
        store.prune(folder)
