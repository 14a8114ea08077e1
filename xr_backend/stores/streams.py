"""A file that the user has opened, or holds in memory."""

from __future__ import annotations

import os
import uuid
from collections.abc import Hashable
from contextlib import suppress
from typing import IO

from xr_backend.errors import StoreError
from xr_backend.runtime import tally
from xr_backend.stores.base import Absent, Allocate, Changed, Reader, SizedReader, Store
from xr_backend.stores.locks import thread_lock
from xr_backend.stores.redact import describe


class StreamStore(Store):
    """Its root is the stream's content, and it has no keys."""

    max_gap = 32 * 2**10

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.name, self.identity = stream, type(stream).__name__, uuid.uuid4().hex

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        raise Absent(key)

    def open_root(self) -> Reader:
        return _StreamReader(self._stream)

    def seems_a_file(self) -> bool:
        return True

    def folders(self, path: str) -> list[str]:
        return []


class _StreamReader(SizedReader):
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.size = self._take(0, os.SEEK_END, 0)[0]
        self.mark = self._mark()

    def read(self, start: int, stop: int, allocate: Allocate | None = None) -> memoryview:
        data = self._take(start, os.SEEK_SET, max(0, min(stop, self.size) - start))[1]
        if self._mark() != self.mark:
            raise Changed()
        tally.add(requests=1, bytes_read=len(data))
        return memoryview(data)

    def _mark(self) -> Hashable:
        """Only a file of the system's tells when it was written to."""
        with suppress(AttributeError, OSError, ValueError):
            return self.size, os.fstat(self._stream.fileno()).st_mtime_ns
        return self.size

    def _take(self, offset: int, whence: int, count: int) -> tuple[int, bytes]:
        """The position that was sought, and the bytes from there."""
        try:
            with thread_lock(f"stream {id(self._stream)}"):
                self._stream.seek(offset, whence)
                at, data = self._stream.tell(), b""
                while len(data) < count and (more := self._stream.read(count - len(data))):
                    data += more
                return at, data
        except (OSError, TypeError, ValueError) as error:
            raise StoreError(
                f"The file object failed with {describe(error)}. Open it in binary mode, and keep "
                "it open until the values are loaded."
            ) from None
