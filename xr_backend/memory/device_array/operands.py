"""Device copies of host operands, so that one which many blocks share is uploaded once.

A copy is found by the operand's values and not by its address. So it is never stale, and it serves
an operand that a cluster sends anew with each task.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from typing import Any

import cupy
import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from xr_backend.memory.cuda import device_dtype, upload

MAX_BYTES, MAX_COUNT = 2**28, 4096  # for each device. The host keeps as much, to compare with.


class _Copies:
    """Those on one device. The least recently used goes first."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[int, int], tuple[NDArray[Any], Any]] = OrderedDict()
        self._nbytes = 0
        self._lock = threading.Lock()

    def memory_of(self, data: NDArray[np.uint8]) -> Any:
        """A pointer to these bytes on the device."""
        key = data.size, crc32(data.data)
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                entry = self._entries[key] = _send(data.copy())
                self._nbytes += data.size
            self._entries.move_to_end(key)
            while self._nbytes > MAX_BYTES or len(self._entries) > MAX_COUNT:
                self._nbytes -= self._entries.popitem(last=False)[0][0]
        known, memory = entry
        return memory if np.array_equal(known, data) else _send(data)[1]


class _Memory(cupy.cuda.Memory):
    """An operand's. It is not the pool's, which would reuse it while another stream reads it."""


_copies: dict[int, _Copies] = {}


def shared(values: NDArray[Any]) -> Any:
    """These values on the current device, in memory that others use too and none may change."""
    dtype = device_dtype(values.dtype)
    if not values.size:
        return cupy.empty(values.shape, dtype)
    distinct = values[(*(slice(None if step else 1) for step in values.strides), ...)]
    data = np.asarray(distinct, dtype, "C").reshape(-1).view(np.uint8)
    device = cupy.cuda.Device().id
    copies = _copies.get(device) or _copies.setdefault(device, _Copies())
    copy = cupy.ndarray(distinct.shape, dtype, copies.memory_of(data))
    return copy if copy.shape == values.shape else cupy.broadcast_to(copy, values.shape)


def is_shared(array: Any) -> bool:
    return isinstance(array.data.mem, _Memory)


def _send(data: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], Any]:
    try:
        memory = _Memory(data.size)
    except cupy.cuda.runtime.CUDARuntimeError:
        cupy.get_default_memory_pool().free_all_blocks()  # which may be holding all that is free
        memory = _Memory(data.size)
    pointer = cupy.cuda.MemoryPointer(memory, 0)
    upload(data, cupy.ndarray(data.shape, np.uint8, pointer))
    return data, pointer
