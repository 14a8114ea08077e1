"""The process's two thread pools: one that computes, and one that waits for servers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from dask.system import CPU_COUNT

from xr_backend.runtime.forks import in_child
from xr_backend.runtime.pool import Pool, check_interrupt

T = TypeVar("T")
R = TypeVar("R")

CORES: int = CPU_COUNT


class Budget:
    """Bytes that threads borrow. One that asks for more than the total waits to be alone."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._lent = 0

    @contextmanager
    def borrow(self, size: int, total: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._lent or self._lent + size <= total)
            self._lent += size
        try:
            yield
        finally:
            with self._changed:
                self._lent -= size
                self._changed.notify_all()


def compute_each(function: Callable[[T], object], items: Iterable[T], width: int) -> None:
    """Call `function` on each item, on up to `width` cores; for 1, in this thread."""
    if width > 1:
        return compute_on_pool(function, items, width)
    for item in items:
        check_interrupt()
        function(item)


def compute_on_pool(function: Callable[[T], object], items: Iterable[T], width: int) -> None:
    """As `compute_each`, for callers so many that they must not compute themselves."""
    _computing.run(function, items, min(width, CORES))


def wait_each(function: Callable[[T], object], items: Iterable[T], width: int) -> None:
    """Call `function`, which mostly waits for a server, on up to `width` items at once."""
    if width > 1:
        return _waiting.run(function, items, width)
    compute_each(function, items, 1)


def fetch_each(function: Callable[[T], R], items: Iterable[T], width: int) -> list[R]:
    """As `wait_each`, with the results in order."""
    given: Sequence[T] = list(items)
    results: dict[int, R] = {}

    def keep(number: int) -> None:
        results[number] = function(given[number])

    wait_each(keep, range(len(given)), min(width, len(given)))
    return [results[number] for number in range(len(given))]


def fetched_bytes() -> Budget:
    """The budget for bytes that were fetched from a server and are not yet decoded."""
    return _fetched


def _start() -> None:
    """A forked child inherits the pools but not their threads, so it starts again."""
    global _computing, _waiting, _fetched
    _computing = Pool("xr_backend-decode", CORES, computes=True)
    _waiting = Pool("xr_backend-fetch", 256, computes=False)
    _fetched = Budget()


_computing: Pool
_waiting: Pool
_fetched: Budget
_start()
in_child(_start)
