"""Keeping many requests in flight for reads that come one or two at a time.

A scheduler runs as many reads as it has threads. So each read, as it starts, has the chunks fetched
of those that will follow.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from sys import getsizeof
from typing import Any

from xr_backend.catalog.stored import StoredArray
from xr_backend.indexing.selection import Selection
from xr_backend.read.fetch.prefetched import StoredChunks
from xr_backend.read.fetch.stage import prefetch
from xr_backend.read.parts import decoded_bytes
from xr_backend.read.plan import Plan


class PendingFetch:
    """The fetch for one read."""

    def __init__(self, array: StoredArray, selection: Selection) -> None:
        self.array, self.settings = array, array.options.remote
        self.plan = Plan.of(array.meta, selection.groups)
        self.size = decoded_bytes(array, self.plan)

    def fits(self, count: int, size: float) -> bool:
        """Whether it may start beside `count` others, and `size` bytes that are held."""
        settings = self.settings
        return count < settings.concurrency and 2 * (size + self.size) <= settings.memory_bytes

    def run(self) -> StoredChunks | None:
        """None for a large read, which keeps many requests in flight itself."""
        return prefetch(self.array, self.plan, self.size) if self.is_small else None

    @property
    def is_small(self) -> bool:
        return self.fits(len(self.plan) - 1, 0)


@dataclass
class _Held:
    """A fetch that was started for a read that has not come."""

    size: int  # at first that of the decoded chunks, and later that of the stored ones
    result: Future[StoredChunks | None] = field(default_factory=Future)


class ReadAhead:
    """The fetches of one computation that run beside its threads. They end with it, so that bytes
    are neither held for reads that never come, nor used after a later write."""

    def __init__(
        self, expected: Iterable[tuple[Hashable, Callable[[], PendingFetch]]] = ()
    ) -> None:
        """`expected` names the reads that will come, in their order, each with its fetch."""
        self._lock = threading.Lock()
        self._expected = deque(expected)
        self._come: set[Hashable] = set()
        self._held: dict[Hashable, _Held] = {}
        self._count = self._bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot know which of the reads will come to it."""
        return ReadAhead, ()

    def take(self, name: Hashable, fetch: Callable[[], PendingFetch]) -> StoredChunks | None:
        """The chunks of a read that has come. Those of the next are sent for."""
        with self._lock:
            self._come.add(name)
            if held := self._held.pop(name, None):
                self._count -= 1
                self._resize(held, 0)
            while self._expected and self._start(*self._expected[0]):
                self._expected.popleft()
        return held.result.result() if held else fetch().run()

    @contextmanager
    def room_for(self, fetch: PendingFetch, most: float) -> Iterator[bool]:
        """Whether one more fetch, of at `most` so many, may run beside the scheduler's threads."""
        with self._lock:
            fits = self._count < most and fetch.is_small and fetch.fits(self._count, self._bytes)
            if fits:
                self._count += 1
                self._bytes += fetch.size
        try:
            yield fits
        finally:
            with self._lock:
                self._count -= fits
                self._bytes -= fits * fetch.size

    def _start(self, name: Hashable, make: Callable[[], PendingFetch]) -> bool:
        """Fetch for an expected read, if that is of use. False if it must wait for room."""
        if name in self._come or not (fetch := make()).is_small:
            return True
        if not fetch.fits(self._count, self._bytes):
            return False
        held = self._held[name] = _Held(fetch.size)
        self._count += 1
        self._bytes += fetch.size
        threading.Thread(target=self._run, args=(fetch, held), daemon=True).start()
        return True

    def _run(self, fetch: PendingFetch, held: _Held) -> None:
        try:
            chunks = fetch.run()
        except BaseException as error:
            held.result.set_exception(error)
        else:
            with self._lock:
                self._resize(held, min(getsizeof(chunks), held.size))
            held.result.set_result(chunks)

    def _resize(self, held: _Held, size: int) -> None:
        self._bytes += size - held.size
        held.size = size
