"""Gathering tiles in pinned memory, so that many cross to the device in one copy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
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


class Batching(ABC):
    """A read's threads fill batches. One is a thread's own from `_borrow` to `_give_back`."""

    def __init__(self, capacity: int, max_weight: int) -> None:
        self._capacity, self._max_weight = capacity, max_weight
        self._idle: deque[Batch] = deque()

    def flush(self) -> None:
        """Send what is left, once the read has ended."""
        while self._idle:
            self._send(self._idle.pop())

    def _borrow(self, size: int, weight: int) -> Batch:
        """A batch with room for so many bytes. One that has too little is sent."""
        try:
            batch = self._idle.pop()
        except IndexError:
            return Batch(max(size, self._capacity))
        fits = aligned(batch.used) + size <= len(batch.buffer)
        if fits and batch.weight + weight <= self._max_weight:
            return batch
        self._send(batch)
        return Batch(max(size, self._capacity))

    def _give_back(self, batch: Batch) -> None:
        self._idle.append(batch)

    @abstractmethod
    def _send(self, batch: Batch) -> None:
        """Queue the batch's upload, and give the sink each of its tiles."""
