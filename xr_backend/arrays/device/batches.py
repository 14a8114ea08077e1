"""Gathering tiles in pinned memory, so that many cross to the device in one copy."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.memory import pinned

ALIGNMENT = 16  # that of the widest value, and more than nvCOMP asks for


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


class Batch:
    def __init__(self, capacity: int) -> None:
        self.buffer = pinned.POOL.take(capacity)
        self.used = 0  # bytes of the buffer
        self.weight = 0  # bytes once decoded
        self.items: list[Any] = []

    def reserve(self, size: int, weight: int) -> tuple[int, NDArray[np.uint8]]:
        """Where the next bytes start, and those bytes."""
        start = aligned(self.used)
        self.used, self.weight = start + size, self.weight + weight
        return start, self.buffer[start : self.used]


class Batches:
    """The unsent batches of one read. A thread has one to itself from `borrow` to `give_back`."""

    def __init__(self, send: Callable[[Batch], None], capacity: int, max_weight: int) -> None:
        self._send, self._capacity, self._max_weight = send, capacity, max_weight
        self._idle: deque[Batch] = deque()

    def borrow(self, size: int, weight: int) -> Batch:
        """One with room for so many bytes. A batch that has too little is sent."""
        try:
            batch = self._idle.pop()
        except IndexError:
            return Batch(max(size, self._capacity))
        fits = aligned(batch.used) + size <= len(batch.buffer)
        if fits and batch.weight + weight <= self._max_weight:
            return batch
        self._send(batch)
        return Batch(max(size, self._capacity))

    def give_back(self, batch: Batch) -> None:
        self._idle.append(batch)

    def flush(self) -> None:
        while self._idle:
            self._send(self._idle.pop())
