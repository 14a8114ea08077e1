"""Any zarr-python store, Icechunk's among them."""

from __future__ import annotations

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, TypeVar

from zarr.abc import store as abc
from zarr.core.buffer import cpu
from zarr.core.sync import sync
from zarr.storage import LocalStore, MemoryStore

from xr_backend.errors import StoreError
from xr_backend.runtime import tally
from xr_backend.runtime.options import Remote
from xr_backend.stores import forks
from xr_backend.stores.base import UNTOLD, Absent, Allocate, Parts, Reader, Store
from xr_backend.stores.keys import METADATA, as_prefix, checked, is_safe, under
from xr_backend.stores.locks import thread_lock
from xr_backend.stores.ranged import MAX_GAP, Mark, PastEnd, RangeReader, Reply
from xr_backend.stores.redact import describe, public_url
from xr_backend.stores.retry import retrying

T = TypeVar("T")

READ_ONLY = "The store object was opened read-only."


class ZarrStore(Store):
    """Its coroutines run on zarr-python's event loop, where its connections were made."""

    remote = True
    max_gap = MAX_GAP

    def __init__(self, store: Any, settings: Remote) -> None:
        self.store, self.settings, self.identity = store, settings, uuid.uuid4().hex
        self.consolidates = getattr(store, "supports_consolidated_metadata", True)
        self.read_only = READ_ONLY if store.read_only or not store.supports_writes else None
        inner = _innermost(store)
        kind = type(inner).__name__
        self._folder = inner.root if isinstance(inner, LocalStore) else None
        self.name = public_url(f"{kind} {getattr(inner, 'path', self._folder) or ''}".strip())
        self.knows_sizes = type(inner).getsize is not abc.Store.getsize
        self.is_icechunk = kind == "IcechunkStore"
        self.takes_batches = self.is_icechunk
        self.frozen = self.is_icechunk and inner.session.read_only
        self.checks_ranges = not self.frozen
        self.checks_objects = kind == "ZipStore" or not self.knows_sizes  # or it takes no ranges
        self.takes_any_key = self.consolidates and store.supports_deletes and store.supports_listing
        if kind in ("IcechunkStore", "ZipStore") or isinstance(inner, MemoryStore):
            self.home = os.getpid()
        # These hold threads, or a file position, that a forked child would share.
        self._fragile = {
            "IcechunkStore": "Icechunk",
            "ObjectStore": "obstore",
            "FsspecStore": "zarr-python's FsspecStore",
            "ZipStore": "zarr-python's ZipStore",
        }.get(kind)
        if self._fragile:
            forks.claim(self._fragile)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"home": self.home and 0}

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        return _ZarrReader(self, checked(key), version)

    def get_many(self, keys: Sequence[str]) -> list[memoryview | None]:
        """Not by `get_partial_values`, in which Icechunk fails on an absent chunk."""

        async def get(key: str) -> Any:
            async with _gate(self.settings.concurrency, asyncio.get_running_loop()):
                return await self.store.get(checked(key), cpu.buffer_prototype)

        async def get_all() -> list[Any]:
            return await asyncio.gather(*map(get, keys))

        found = self.call(get_all, absent=False)
        values = [None if value is None else _bytes_of(value) for value in found]
        tally.add(requests=len(keys) - 1, bytes_read=sum(map(len, filter(None, values))))
        return values

    def folders(self, path: str) -> list[str] | None:
        """zarr-python's listing does not tell folders from objects, so stray objects are in it."""
        if not self.store.supports_listing:
            return None
        prefix = as_prefix(path)
        names = {name.rstrip("/") for name in self._list(lambda: self.store.list_dir(prefix[:-1]))}
        return sorted(name for name in names - METADATA if is_safe(name) and "/" not in name)

    def keys(self, path: str = "") -> Iterator[str]:
        if not self.store.supports_listing:
            return super().keys(path)
        prefix = as_prefix(path)
        if self.is_icechunk and prefix and self.tag(f"{prefix}zarr.json") is None:
            return iter(())  # it lists only groups and arrays
        names = self._list(lambda: self.store.list_prefix(prefix))
        return under(prefix, names)

    def arbitrates(self, path: str = "") -> bool:
        """Forks of an Icechunk session are merged with no regard for what each has read."""
        forked = type(getattr(self.store, "session", None)).__name__ == "ForkSession"
        return super().arbitrates() and not forked

    def exclusive(self, key: str) -> AbstractContextManager[Any]:
        """A session gives a new store object each time that it is asked for one."""
        if session := self.is_icechunk and getattr(self.store, "session", None):
            return thread_lock(f"{session.snapshot_id}/{key}")
        return super().exclusive(key)

    def tag(self, key: str) -> Hashable | None:
        if key.rpartition("/")[2] in METADATA:  # Icechunk fails if asked whether one of v2 exists
            return None if self.get(key) is None else UNTOLD
        return UNTOLD if self.call(lambda: self.store.exists(checked(key)), absent=False) else None

    def prune(self, path: str) -> None:
        if self._folder is not None:
            with suppress(OSError):
                os.rmdir(self._folder / as_prefix(path))

    def _wrapped(self) -> object:
        return _innermost(self.store)

    def _put(self, key: str, parts: Parts) -> None:
        value = cpu.Buffer.from_bytes(b"".join(parts))
        self.call(lambda: self.store.set(key, value), absent=False)

    def _delete(self, keys: list[str]) -> None:
        for key in keys:
            self.call(lambda: self.store.delete(key), absent=False)  # noqa: B023 - called at once

    def _delete_tree(self, path: str) -> None:
        self.call(lambda: self.store.delete_dir(path), absent=False)

    def _list(self, listing: Callable[[], AsyncIterator[str]]) -> list[str]:
        async def collect() -> list[str]:
            return [name async for name in listing()]

        try:
            return self.call(collect)
        except Absent:
            return []

    def call(self, request: Callable[[], Coroutine[Any, Any, T]], *, absent: bool = True) -> T:
        """Run a request. `absent` is whether FileNotFoundError means that there is no such key."""
        if self._fragile:
            forks.claim(self._fragile)

        async def run() -> T:
            await self.store._ensure_open()
            return await request()

        def attempt() -> T:
            try:
                return sync(run())
            except Exception as error:
                if absent and isinstance(error, FileNotFoundError):
                    raise Absent() from None
                problem = describe(error)
            raise StoreError(f"The store object failed with {problem}.")

        return retrying(attempt, self.settings)


@cache
def _gate(concurrency: int, loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    """It bounds the requests in flight for all batches together."""
    return asyncio.Semaphore(max(1, concurrency))


def _innermost(store: Any) -> Any:
    while isinstance(getattr(store, "_store", None), abc.Store):  # a wrapper
        store = store._store
    return store


class _ZarrReader(RangeReader):
    """Such a store tells no version, so only a change of size can be noticed."""

    def __init__(self, store: ZarrStore, key: str, version: Hashable | None) -> None:
        super().__init__(store.settings, version)
        self._store, self._key = store, key

    def _get_mark(self) -> Reply:
        store = self._store
        if not store.knows_sizes:  # zarr-python would fetch the object to measure it
            return self._get_all(0, None)
        size = store.call(lambda: store.store.getsize(self._key))
        # Icechunk gives 0 for a chunk that is absent.
        return Reply(Mark(size, exact=store.frozen)) if size else self._get_all(0, None)

    def _get_range(self, start: int, stop: int, allocate: Allocate | None) -> Reply:
        if start >= (size := self._known_size()):
            raise PastEnd
        if not self._store.knows_sizes:
            return Reply(Mark(size), self._content) if self._content else self._get_all(0, None)
        data = self._get(abc.RangeByteRequest(start, min(stop, size)))
        mark = Mark(size, exact=True) if self._store.frozen else self._get_mark().mark
        return Reply(mark, data, 0 if len(data) == size else start)

    def _get_all(self, limit: int, allocate: Allocate | None) -> Reply:
        data = self._get(None)
        return Reply(Mark(len(data), exact=self._store.frozen), data)

    def _get(self, span: abc.RangeByteRequest | None) -> memoryview:
        store = self._store.store
        value = self._store.call(
            lambda: store.get(self._key, cpu.buffer_prototype, span), absent=False
        )
        if value is None:
            raise Absent()
        return _bytes_of(value)


def _bytes_of(buffer: Any) -> memoryview:
    return memoryview(buffer.as_numpy_array()).cast("B")
