"""A bounded pool of page-locked host memory, from which a GPU copies while the host works on."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.memory.cuda import load_cupy

_SMALLEST = 2**16


class PinnedPool:
    """Lends buffers, which come back when their last view is dropped.

    It never waits. Past its limit it lends ordinary memory, which is only slower to upload.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.nbytes = limit, 0
        self._lock = threading.Lock()
        self._idle: list[Any] = []  # the longest idle first
        self._returned: deque[Any] = deque()  # finalisers run at any moment, so take no lock

    def take(self, nbytes: int) -> NDArray[np.uint8]:
        """At least `nbytes` bytes. Keep a view of them until the GPU has finished with them."""
        with self._lock:
            memory = self._find(max(_SMALLEST, 1 << (nbytes - 1).bit_length()))
        if memory is None:
            return np.empty(nbytes, np.uint8)
        buffer = np.frombuffer(memory, np.uint8)
        weakref.finalize(buffer, self._returned.append, memory).atexit = False
        return buffer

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


POOL = PinnedPool(512 * 2**20)
