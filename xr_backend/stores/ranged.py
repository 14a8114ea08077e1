"""Read an object through separate requests, and make sure that all of them met one version."""

from __future__ import annotations

import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from xr_backend.errors import StoreError
from xr_backend.runtime import tally
from xr_backend.runtime.options import Remote
from xr_backend.stores.base import NOTHING, Absent, Allocate, Changed, NoParts, Reader

MAX_GAP = 256 * 2**10
"""`Store.max_gap` where a request takes tens of milliseconds and many are in flight."""

STEP = 2**20  # the bytes that are taken from a stream at once


class Mark(NamedTuple):
    """What a reply tells of the object's version."""

    size: int
    stamp: Hashable = None  # an ETag, or a time
    exact: bool = False  # whether every change of the object changes the stamp


class Reply(NamedTuple):
    mark: Mark
    data: memoryview = NOTHING
    start: int = 0


class PastEnd(Exception):
    """The range that was asked for starts after the object's end."""


class NoRanges(Exception):
    """The reply to a range is of no use, so the whole object has to be fetched."""


class OverLimit(Exception):
    """The object is over the limit. The argument is its size, or as much of it as was seen."""


def read_stream(read: Callable[[int], bytes], limit: int) -> memoryview:
    """All that `read` gives, or `OverLimit` soon after that passes the limit."""
    data = bytearray()
    while part := read(STEP):
        data += part
        if len(data) > limit:
            raise OverLimit(len(data))
    return memoryview(data)


class RangeReader(Reader):
    """Subclasses make the requests. A reply may hold more than was asked for, or only its start."""

    mark: Mark | None

    def __init__(self, settings: Remote, version: Hashable | None = None) -> None:
        self._settings = settings
        self.mark = self.version = version if isinstance(version, Mark) else None
        self.size = self.mark and self.mark.size
        self._answered = False
        self._content: memoryview | None = None
        self._lock = threading.Lock()

    @abstractmethod
    def _get_mark(self) -> Reply: ...

    @abstractmethod
    def _get_range(self, start: int, stop: int, allocate: Allocate | None) -> Reply: ...

    @abstractmethod
    def _get_all(self, limit: int, allocate: Allocate | None) -> Reply: ...

    def _get_tail(self, count: int) -> Reply | None:
        """None if the service cannot count from the end."""
        return None

    def read(self, start: int, stop: int, allocate: Allocate | None = None) -> memoryview:
        data = self._read_some(start, stop, allocate)
        if not data or len(data) >= min(stop, self._known_size()) - start:
            return data
        joined = bytearray(data)  # a server may send less of a range than it has
        while more := self._read_some(start + len(joined), stop, None):
            joined += more
        return memoryview(joined)

    def read_tail(self, count: int) -> memoryview:
        if self.mark is None and count and (reply := self._ask(self._get_tail, count)):
            size = reply.mark.size
            if reply.start + len(reply.data) == size and len(reply.data) >= min(count, size):
                return reply.data[-count:]
        size = self._known_size()
        return self.read(max(0, size - count), size)

    def read_all(self, limit: int, allocate: Allocate | None = None) -> memoryview | None:
        data = self._content
        if data is None:
            try:
                data = self._ask(self._get_all, limit, allocate, lent=math.inf).data
            except OverLimit as error:
                self.size = self.mark.size if self.mark else error.args[0]
                if self.mark and self.mark.size <= limit:
                    raise Changed() from None
                return None
        return data if len(data) <= limit else None

    def stat(self) -> None:
        if not self._answered:
            self._ask(self._get_mark)

    def pin(self, mark: Hashable | None) -> None:
        if self.mark is None and isinstance(mark, Mark):
            self.mark, self.size, self.version = mark, mark.size, mark if mark.exact else None
        super().pin(mark)

    def close(self) -> None:
        self._content = None

    def _known_size(self) -> int:
        if self.mark is None:
            self.stat()
        assert self.mark is not None
        return self.mark.size

    def _read_some(self, start: int, stop: int, allocate: Allocate | None) -> memoryview:
        if (content := self._content) is not None:
            return content[start:stop]
        if self.mark is not None:
            stop = min(stop, self.mark.size)
        if start >= stop:
            return NOTHING
        try:
            reply = self._ask(
                self._get_range, start, stop, allocate, lent=stop - start if allocate else -1
            )
        except PastEnd:
            self.stat()
            if (content := self._content) is not None:  # the range was taken of encoded bytes
                return content[start:stop]
            if start < self._known_size():
                raise Changed() from None
            return NOTHING
        data = reply.data[start - reply.start : stop - reply.start]
        if reply.start > start or (not data and start < reply.mark.size):
            raise StoreError(f"The reply does not hold byte {start}, which was asked for.")
        return data

    def _get_instead(self) -> Reply:
        try:
            return self._get_all(self._settings.memory_bytes, None)
        except OverLimit:
            raise NoParts(
                "The server cannot send part of this object, and all of it is more than "
                "xr_backend.remote.memory_bytes. Raise that setting, or copy the store."
            ) from None

    def _ask(self, request: Callable[..., Any], *arguments: Any, lent: float = -1) -> Any:
        """Make a request and check its version.

        A whole object is kept, if it is too long to lie in the `lent` bytes of the caller's memory.
        """
        try:
            try:
                reply = request(*arguments)
            except NoRanges:
                reply = self._get_instead()
        except Absent:
            if self.mark is None:
                raise
            raise Changed() from None
        if reply is None:
            return None
        tally.add(bytes_read=len(reply.data))
        with self._lock:
            if self.mark is None:
                self.mark, self.size = reply.mark, reply.mark.size
                self.version = reply.mark if reply.mark.exact else None
            elif self.mark != reply.mark:
                raise Changed()
        self._answered = True
        if lent < len(reply.data) == reply.mark.size:
            self._content = reply.data
        return reply
