"""Keeping many requests in flight for reads that come one or two at a time.

A scheduler runs as many reads as it has threads, in an order that it does not tell. So each read,
as it starts, has the chunks fetched of those that lie next in the direction that reads have taken.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from sys import getsizeof
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.indexing.selection import Selection
from xr_backend.read.fetch.stage import StoredChunks, prefetch
from xr_backend.read.plan import Plan

_RAMP = 8  # reads that may be fetched ahead for each that has come, after the first
_UPWARDS = 4  # how much further off a higher index is than a lower: Dask mostly counts down
_UNSEEN_MOVE = 1 / 64  # what an axis that reads have not yet moved along counts for
_BOLDNESS = 2  # reads mostly come sooner than their distance says
_SEARCHED_EACH_TIME = 2048  # among more reads than this, the nearest are looked for less often


class PendingFetch:
    """The fetch for one read."""

    def __init__(self, array: StoredArray, selection: Selection) -> None:
        self.array, self.settings = array, array.options.remote
        self.plan = Plan.of(array.meta, selection.groups)
        self.size = self.plan.decoded_items * array.meta.dtype.itemsize

    def fits(self, count: int, size: float) -> bool:
        """Whether it may start beside `count` others in flight, and `size` bytes that are held."""
        settings = self.settings
        return count < settings.concurrency and 2 * (size + self.size) <= settings.memory_bytes

    def run(self) -> StoredChunks | None:
        """None for a large read, which keeps many requests in flight itself."""
        return prefetch(self.array, self.plan) if self.is_small else None

    @property
    def is_small(self) -> bool:
        return self.fits(len(self.plan) - 1, 0)


class Expected:
    """Reads that are likely to come. Each is known by its number."""

    def __init__(self) -> None:
        self._reads: list[tuple[StoredArray, Callable[[], Selection]]] = []
        self._corners: list[tuple[int, ...]] = []
        self._arrays: dict[StoredArray, int] = {}

    def add(self, array: StoredArray, selection: Callable[[], Selection], *corner: int) -> int:
        """`corner` is the read's first position along each axis of the array."""
        self._reads.append((array, selection))
        self._corners.append((self._arrays.setdefault(array, len(self._arrays)), *corner))
        return len(self._reads) - 1

    def job(self, number: int) -> PendingFetch:
        array, selection = self._reads[number]
        return PendingFetch(array, selection())

    @cached_property
    def places(self) -> NDArray[np.float32]:
        """A row for the arrays and one for each axis, with the rank of each read along it."""
        ndim = max(map(len, self._corners))
        corners = np.array([each + (0,) * (ndim - len(each)) for each in self._corners])
        return np.array([np.unique(row, return_inverse=True)[1] for row in corners.T], np.float32)


@dataclass
class _Held:
    """A fetch that was started for a read that has not come."""

    size: int  # at first that of the decoded chunks, and later that of the stored ones
    result: Future[StoredChunks | None] = field(default_factory=Future)


class ReadAhead:
    """The fetches of one computation that run beside its threads. They end with it, so that bytes
    are neither held for reads that never come, nor used after a later write."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._courses: dict[Expected, _Course] = {}
        self._held: dict[tuple[Expected, int], _Held] = {}
        self._in_flight = self._bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadAhead, ()

    def take(self, expected: Expected, number: int, most: int) -> StoredChunks | None:
        """The chunks of a read that has come. Those of up to `most` others are sent for."""
        with self._lock:
            if held := self._held.pop((expected, number), None):
                self._resize(held, 0)
            if expected not in self._courses:
                self._courses[expected] = _Course(expected.places)
            course = self._courses[expected]
            well_stocked = held is not None and 2 * len(self._held) > most
            for other, distance in course.advance(number, most, well_stocked):
                if (expected, other) not in self._held:
                    wait = min(distance / _BOLDNESS, course.left - len(self._held))
                    if not self._start(expected, other, wait):
                        break
        return held.result.result() if held else expected.job(number).run()

    @contextmanager
    def room_for(self, job: PendingFetch) -> Iterator[bool]:
        """Whether the caller may run one more fetch beside the computation's threads."""
        with self._lock:
            if fits := job.is_small and job.fits(self._in_flight, self._bytes):
                self._in_flight += 1
                self._bytes += job.size
        try:
            yield fits
        finally:
            with self._lock:
                self._in_flight -= fits
                self._bytes -= fits * job.size

    def _start(self, expected: Expected, number: int, wait: float) -> bool:
        """Fetch, if there is also room for the `wait` reads that may come first. Nothing is thrown
        away, so guesses that were wrong must not fill the room."""
        job = expected.job(number)
        if not job.is_small:
            return False
        if not job.fits(self._in_flight, self._bytes + max(0, wait - 1) * job.size):
            return False
        held = self._held[expected, number] = _Held(job.size)
        self._in_flight += 1
        self._bytes += job.size
        threading.Thread(target=self._run, args=(job, held), daemon=True).start()
        return True

    def _run(self, job: PendingFetch, held: _Held) -> None:
        try:
            chunks = job.run()
        except BaseException as error:
            self._landed(held, 0)
            held.result.set_exception(error)
        else:
            self._landed(held, getsizeof(chunks))
            held.result.set_result(chunks)

    def _landed(self, held: _Held, size: int) -> None:
        with self._lock:
            self._in_flight -= 1
            self._resize(held, min(size, held.size))

    def _resize(self, held: _Held, size: int) -> None:
        self._bytes += size - held.size
        held.size = size


class _Course:
    """The way that reads have gone through their grid so far."""

    def __init__(self, places: NDArray[np.float32]) -> None:
        self._places, self._steps = places, -1
        self.left = places.shape[1]
        self._come = np.zeros(self.left, bool)
        self._moves = np.zeros(len(places))  # along each axis
        self._last: NDArray[np.float32] | None = None

    def advance(self, number: int, most: int, well_stocked: bool) -> Iterable[tuple[int, float]]:
        """Note that a read has come. Name up to `most` that should follow, and after how many.

        The first names none, and the next few only some: of a graph that was optimized earlier,
        as by `to_delayed`, a computation may run just one block.
        """
        here = self._places[:, number]
        self._moves += here != (here if self._last is None else self._last)
        self.left -= not self._come[number]
        self._come[number], self._last, self._steps = True, here, self._steps + 1
        period = 1 + min(most if well_stocked else self.left // _SEARCHED_EACH_TIME, most // 4)
        most = min(most, _RAMP * self._steps, self.left)
        if not most or self._steps % period:
            return []
        # A step along an axis is as far off as the reads that pass between two such steps.
        strides = (self._steps / (self._moves + _UNSEEN_MOVE)).astype(np.float32)
        offsets = self._places - here[:, None]
        distances = np.einsum("a,an->n", strides, np.maximum(-offsets, _UPWARDS * offsets))
        distances[self._come] = np.inf
        nearest = distances.argpartition(most - 1)[:most]
        nearest = nearest[distances[nearest].argsort()]
        return zip(nearest.tolist(), distances[nearest].tolist(), strict=True)
