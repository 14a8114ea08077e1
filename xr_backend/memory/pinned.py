"""A bounded pool of page-locked host memory, from which a GPU copies while the host works on."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.memory.cuda import load_cupy
from xr_backend.runtime import tally
from xr_backend.runtime.threads import CORES

_SMALLEST = 2**16


class PinnedPool:
    """Lends buffers, which come back when their last view is dropped.

    At its limit it waits for the device to finish with some, and never for another thread, which
    may itself be waiting. Failing that it lends ordinary memory, which is only slower to upload.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.nbytes = limit, 0
        self._lock = threading.Lock()
        self._idle: list[Any] = []  # the longest idle first
        self._returned: deque[Any] = deque()  # finalisers run at any moment, so take no lock
        self._in_flight: deque[tuple[Any, NDArray[Any]]] = deque()  # each after its event

    def take(self, nbytes: int, make_room: Callable[[], None] | None = None) -> NDArray[np.uint8]:
        """At least `nbytes` bytes. `make_room` uploads what the caller holds, if all are held."""
        size = max(_SMALLEST, 1 << (nbytes - 1).bit_length())
        memory = self._wait_for(size)
        if memory is None and make_room:
            make_room()
            memory = self._wait_for(size)
        if memory is None:
            return np.empty(nbytes, np.uint8)
        buffer = np.frombuffer(memory, np.uint8)
        weakref.finalize(buffer, self._returned.append, memory).atexit = False
        return buffer

    def keep(self, buffer: NDArray[Any]) -> None:
        """Until the device has done what is now queued on the current stream."""
        self._in_flight.append((mark(), buffer))

    def collect(self) -> None:
        """Let go of what the device has finished with."""
        with self._lock:
            while self._in_flight and self._in_flight[0][0].done:
                self._in_flight.popleft()

    def _wait_for(self, size: int) -> Any:
        while True:
            self.collect()
            with self._lock:
                if (memory := self._find(size)) is not None or not self._in_flight:
                    return memory
                oldest = self._in_flight[0][0]
            oldest.synchronize()

    def _find(self, size: int) -> Any:
        while self._returned:
            self._idle.append(self._returned.popleft())
        for n in reversed(range(len(self._idle))):
            if self._idle[n].size() == size:
                return self._idle.pop(n)
        if self.nbytes - sum(memory.size() for memory in self._idle) + size > self.limit:
            return None
        while self.nbytes + size > self.limit:
            self.nbytes -= self._idle.pop(0).size()
        cuda = load_cupy().cuda
        try:
            memory = cuda.PinnedMemory(size, cuda.runtime.hostAllocPortable)
        except cuda.runtime.CUDARuntimeError:  # the system will lock no more
            return None
        self.nbytes += size
        return cuda.PinnedMemoryPointer(memory, 0)


POOL = PinnedPool(64 * 2**20 * min(max(CORES, 8), 32))


def mark() -> Any:
    """An event after all that is queued on the current stream. A thread that awaits it sleeps."""
    event = load_cupy().cuda.Event(block=True, disable_timing=True)
    event.record()
    return event


def upload(buffer: NDArray[np.uint8], target: Any) -> None:
    """Queue a copy of the pool's memory to this pointer of CuPy's, on the current stream."""
    if len(buffer):
        target.copy_from_host_async(buffer.ctypes.data, len(buffer))
        POOL.keep(buffer)
        tally.add(uploads=1)


def download(report: Any) -> NDArray[np.uint8]:
    """Queue the copy of a few bytes that tell of the device's work. It is not counted."""
    buffer = POOL.take(report.nbytes)[: report.nbytes]
    report.data.copy_to_host_async(buffer.ctypes.data, len(buffer))
    POOL.keep(buffer)
    return buffer


def send(values: NDArray[Any]) -> Any:
    """Queue the upload of a small table. From ordinary memory, that may wait for the stream."""
    buffer = POOL.take(values.nbytes)[: values.nbytes]
    buffer.view(values.dtype).reshape(values.shape)[...] = values
    table = load_cupy().empty(values.shape, values.dtype)
    upload(buffer, table.data)
    return table
