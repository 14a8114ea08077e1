"""Memory that each thread reuses, so that it stays in cache and its pages fault only once."""

from __future__ import annotations

import math
import mmap
import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_KEEP_BYTES = 64 * 2**20  # a larger buffer is allocated for each use


class Scratch(threading.local):
    """One buffer per thread. What it hands out is valid until that thread starts it over."""

    def __init__(self) -> None:
        self._buffer = _aligned(0)
        self._used = 0

    def start_over(self) -> None:
        self._used = 0

    def allocate(self, size: int) -> memoryview:
        """More bytes, starting on a page boundary."""
        start = -(-self._used // mmap.PAGESIZE) * mmap.PAGESIZE
        if start + size > len(self._buffer):
            if start + size > _KEEP_BYTES:
                return _aligned(size).data
            self._buffer = _aligned(min(_KEEP_BYTES, (start + size) * 3 // 2))
        self._used = start + size
        return self._buffer[start : start + size].data

    def array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Start over, and return one array."""
        dtype = np.dtype(dtype)
        if dtype.hasobject or not dtype.itemsize:
            return np.empty(shape, dtype)
        self.start_over()
        return np.ndarray(shape, dtype, self.allocate(math.prod(shape) * dtype.itemsize))


def _aligned(size: int) -> NDArray[np.uint8]:
    buffer = np.empty(size + mmap.PAGESIZE, np.uint8)
    start = -buffer.ctypes.data % mmap.PAGESIZE
    return buffer[start : start + size]
