"""A folder of a store, as a store."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from xr_backend.stores.base import Parts, Reader, Store
from xr_backend.stores.keys import as_prefix, checked
from xr_backend.stores.local import LocalStore
from xr_backend.stores.redact import public_url


def subtree(store: Store, path: str) -> Store:
    if not path.strip("/"):
        return store
    return store.under(path) if isinstance(store, LocalStore) else Subtree(store, path)


class Subtree(Store):
    def __init__(self, whole: Store, path: str) -> None:
        self.whole, self._prefix = whole, as_prefix(path)
        self.name = public_url(f"{whole.name}/{self._prefix[:-1]}")
        self.identity = whole.identity, self._prefix
        self.remote, self.max_gap, self.home = whole.remote, whole.max_gap, whole.home
        self.checks_objects, self.checks_ranges = whole.checks_objects, whole.checks_ranges
        self.consolidates, self.read_only = whole.consolidates, whole.read_only
        self.takes_any_key, self.takes_batches = whole.takes_any_key, whole.takes_batches

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        return self.whole.open(self._prefix + checked(key), version)

    def open_root(self) -> Reader:
        return self.whole.open(self._prefix[:-1])

    def get_many(self, keys: Sequence[str]) -> list[memoryview | None]:
        return self.whole.get_many([self._prefix + checked(key) for key in keys])

    def folders(self, path: str) -> list[str] | None:
        return self.whole.folders(self._prefix + as_prefix(path))

    def keys(self, path: str = "") -> Iterator[str]:
        return (key[len(self._prefix) :] for key in self.whole.keys(self._prefix + as_prefix(path)))

    def place(self, path: str) -> str:
        return self.whole.place(self._prefix + path)

    def copy(self, source: str, key: str) -> None:
        self.whole.copy(self._prefix + source, self._prefix + key)

    def prune(self, path: str) -> None:
        self.whole.prune(self._prefix + as_prefix(path))

    def arbitrates(self, path: str = "") -> bool:
        return self.whole.arbitrates(self._prefix + path)

    def exclusive(self, key: str) -> AbstractContextManager[Any]:
        return self.whole.exclusive(self._prefix + key)

    def tag(self, key: str) -> Hashable | None:
        return self.whole.tag(self._prefix + key)

    def put_if(self, key: str, parts: Parts, tag: Hashable | None) -> Hashable:
        return self.whole.put_if(self._prefix + key, parts, tag)

    def move_if(self, source: str, key: str, tag: Hashable | None) -> Hashable:
        return self.whole.move_if(self._prefix + source, self._prefix + key, tag)

    def _put(self, key: str, parts: Parts) -> None:
        self.whole.put(self._prefix + key, parts)

    def _delete(self, keys: list[str]) -> None:
        self.whole.delete(*(self._prefix + key for key in keys))

    def _delete_tree(self, path: str) -> None:
        self.whole.delete_tree(self._prefix + as_prefix(path))
