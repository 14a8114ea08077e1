"""Memory that costs few page faults: buffers that each thread reuses, and blocks in huge pages."""

from __future__ import annotations

import math
import mmap
import threading
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

_HUGE_PAGE = 2**21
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
                return _aligned(size)[:size].data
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


class PassingScratch(Scratch):
    """For tasks, which all hold the same one. Its memory is freed with the last of them."""

    _alive: ClassVar[WeakValueDictionary[None, PassingScratch]] = WeakValueDictionary()

    @classmethod
    def shared(cls) -> PassingScratch:
        return cls._alive.setdefault(None, cls())

    def __reduce__(self) -> tuple[Any, ...]:
        return PassingScratch.shared, ()


def fresh(shape: tuple[int, ...], dtype: np.dtype) -> NDArray[Any]:
    """As `np.empty`, which leaves the ends of a large array in small pages. Here there are none,
    if that wastes at most an eighth."""
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or not size or 8 * (-size % _HUGE_PAGE) > size:
        return np.empty(shape, dtype)
    return _aligned(size)[:size].view(dtype).reshape(shape)


def _aligned(size: int) -> NDArray[np.uint8]:
    """At least `size` bytes. Many are whole huge pages, which NumPy asks the kernel for: one fault
    then does the work of 512."""
    page = _HUGE_PAGE if size >= _HUGE_PAGE // 4 else mmap.PAGESIZE
    size += -size % page
    buffer = np.empty(size + page, np.uint8)
    start = -buffer.ctypes.data % page
    return buffer[start : start + size]
