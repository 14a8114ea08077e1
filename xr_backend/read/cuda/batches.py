"""Gathering a read's tiles in pinned memory, so that the device takes many at once."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from xr_backend.memory import pinned
from xr_backend.memory.stream import ReadStream, Submission

T = TypeVar("T")

ALIGNMENT = 16  # that of the widest value, and more than nvCOMP asks for
_BUFFER_BYTES = 2**22  # a copy this long keeps the bus full


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


class Room(NamedTuple):
    """A stretch of a pinned buffer, which is one tile's."""

    buffer: NDArray[np.uint8]
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def content(self) -> NDArray[np.uint8]:
        return self.buffer[self.start : self.stop]


def upload(rooms: Sequence[Room], target: Any) -> list[int]:
    """Queue copies of the rooms to a pointer with space for all, and give each one's address.

    Neighbours cross in one copy.
    """
    addresses, copies, at = [0] * len(rooms), list[Room](), target.ptr
    for n in sorted(range(len(rooms)), key=lambda n: (id(rooms[n].buffer), rooms[n].start)):
        room = rooms[n]
        joins = copies and copies[-1].buffer is room.buffer and copies[-1].stop == room.start
        copies.append(room._replace(start=copies.pop().start) if joins else room)
        addresses[n], at = at, at + room.size
    for room in copies:
        pinned.upload(room.content, target)
        target = target + room.size
    return addresses


class Batching(ABC, Generic[T]):
    """All of a read's threads fill one batch, which is sent before it weighs more than `most`.

    The read is expected to take up to `nbytes` of rooms.
    """

    def __init__(self, stream: ReadStream, nbytes: int, most: int) -> None:
        self._stream = stream
        self._buffer_bytes, self._most = min(_BUFFER_BYTES, most, nbytes), most
        self._reserving, self._adding = threading.Lock(), threading.Lock()
        self._free = _NO_ROOM
        self._items: list[T] = []
        self._weight = 0

    def flush(self) -> None:
        """Send what is left, once the read has ended."""
        self._free = _NO_ROOM
        self._send_waiting()

    def _reserve(self, size: int) -> Room:
        size = aligned(size)
        with self._reserving:
            if size > self._free.size:
                self._free = _NO_ROOM  # so that its buffer can come back
                buffer = pinned.POOL.take(max(size, self._buffer_bytes), self._send_waiting)
                self._free = Room(buffer, 0, len(buffer))
            buffer, start, stop = self._free
            self._free = Room(buffer, start + size, stop)
        return Room(buffer, start, start + size)

    def _add(self, item: T, weight: int) -> None:
        with self._adding:
            full = self._take() if self._weight + weight > self._most else []
            self._items.append(item)
            self._weight += weight
        self._send(full)

    def _send_waiting(self) -> None:
        with self._adding:
            items = self._take()
        self._send(items)

    def _take(self) -> list[T]:
        items, self._items, self._weight = self._items, [], 0
        return items

    def _send(self, items: list[T]) -> None:
        if items:
            with self._stream.submit() as submission:
                self._queue(items, submission)

    @abstractmethod
    def _queue(self, items: list[T], submission: Submission) -> None:
        """Upload the batch, and give the sink its tiles. Its device memory is then the next's."""


_NO_ROOM = Room(np.empty(0, np.uint8), 0, 0)
