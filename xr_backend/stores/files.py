"""Read one local file through the page cache."""

from __future__ import annotations

import os
import platform
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from stat import S_ISREG

from xr_backend.errors import StoreError
from xr_backend.runtime import tally
from xr_backend.stores.base import NOTHING, Absent, Allocate, Changed, SizedReader, allocate_plain

# Without O_NONBLOCK, opening a FIFO waits for a writer. It does nothing to a regular file.
_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_MACHINE = platform.node()
_SECOND = 10**9
_AHEAD_BYTES, _ADVICE_BYTES = 256 * 2**20, 2**20


@dataclass(frozen=True, eq=False, slots=True)
class Stamp:
    """Tells versions of a file apart. Machines that share it agree only on size and time."""

    everywhere: tuple[int, int]
    machine: str
    there: tuple[int, int, int]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stamp) or self.everywhere != other.everywhere:
            return False
        return self.machine != other.machine or self.there == other.there

    def __hash__(self) -> int:
        return hash(self.everywhere)


class FileReader(SizedReader):
    """It holds the file open, so a replacement by rename leaves it reading the old version."""

    _fd = -1
    _expected: Callable[[], Sequence[tuple[int, int]]] | None = None

    def __init__(self, path: str, version: Hashable | None = None) -> None:
        try:
            self._fd = os.open(path, _FLAGS)
            status = os.fstat(self._fd)
        except (FileNotFoundError, NotADirectoryError):
            raise _not_there(path, version) from None
        except OSError as error:
            self.close()
            raise failure("open", error) from error
        if not S_ISREG(status.st_mode):
            self.close()
            raise StoreError(f"{path!r} should be a file, but is a folder, a pipe or a device.")
        self.size, self.descriptor = status.st_size, self._fd if type(self) is FileReader else None
        self._modified = modified = status.st_mtime_ns
        inode = status.st_dev, status.st_ino, status.st_ctime_ns
        self.mark = found = Stamp((self.size, modified), _MACHINE, inode)
        if version is not None and version != found:
            self.close()
            raise Changed()
        # Timestamps move in ticks, so a second write within a tick leaves them as they were.
        tick = _SECOND // 20 if modified % _SECOND else 2 * _SECOND
        if abs(time.time_ns() - modified) > tick:
            self.version = found

    def read(self, start: int, stop: int, allocate: Allocate | None = None) -> memoryview:
        stop = min(stop, self.size)
        if start >= stop:
            return NOTHING
        try:
            data = self._fetch(start, stop, allocate)
            if len(data) < stop - start or self._rewritten():
                raise Changed()
        except Changed:
            raise
        except OSError as error:
            raise failure("read", error) from error
        tally.add(requests=1, bytes_read=stop - start)
        return data

    def expect(self, spans: Callable[[], Sequence[tuple[int, int]]]) -> None:
        self._expected = spans if hasattr(os, "RWF_NOWAIT") else None

    def confirm(self) -> None:
        try:
            rewritten = self._rewritten()
        except OSError as error:
            raise failure("read", error) from error
        if rewritten:
            raise Changed()

    def close(self) -> None:
        self._expected = self.descriptor = None
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close

    def _fetch(self, start: int, stop: int, allocate: Allocate | None) -> memoryview:
        buffer = (allocate or allocate_plain)(stop - start)
        done = self._take_cached(buffer, start)
        return buffer[: done + self._fill(buffer[done:], start + done, stop - start - done)]

    def _take_cached(self, buffer: memoryview, offset: int) -> int:
        """Read what is in the page cache. If not all is, set the disk to work on all that is
        expected: chunks are not read in the file's order, so the kernel would not guess."""
        if (expected := self._expected) is None:
            return 0
        try:
            done = os.preadv(self._fd, [buffer], offset, os.RWF_NOWAIT)
        except OSError:
            done = 0
        if done < len(buffer):
            self._expected, room = None, _AHEAD_BYTES
            with suppress(OSError):
                for start, stop in expected():
                    # The kernel cuts a longer piece of advice short.
                    for at in range(start, min(stop, start + room), _ADVICE_BYTES):
                        size = min(_ADVICE_BYTES, stop - at)
                        os.posix_fadvise(self._fd, at, size, os.POSIX_FADV_WILLNEED)
                    room -= stop - start
        return done

    def _fill(self, buffer: memoryview, offset: int, needed: int) -> int:
        """Read until `needed` bytes are there or the file ends, and say how many there are."""
        done = 0
        while done < needed and (count := _preadv(self._fd, [buffer[done:]], offset + done)):
            done += count
        return done

    def _rewritten(self) -> bool:
        """Whether someone wrote into this very file since it was opened."""
        status = os.fstat(self._fd)
        return status.st_mtime_ns != self._modified or status.st_size != self.size


def failure(action: str, error: OSError, path: str | None = None) -> StoreError:
    path = path or error.filename
    what = f" {path!r}" if path else ""
    result = StoreError(f"Could not {action}{what}: {error.strerror or error}.")
    result.errno = error.errno
    return result


def _not_there(path: str, version: Hashable | None) -> Exception:
    if version is not None:
        return Changed()
    if os.path.islink(path):
        return StoreError(f"{path!r} is a link to a file that does not exist. Restore that file.")
    return Absent(path)


_seek_lock = threading.Lock()


def _seek_and_read(fd: int, buffers: Sequence[memoryview], offset: int, /) -> int:
    with _seek_lock, open(fd, "rb", buffering=0, closefd=False) as file:
        file.seek(offset)
        return file.readinto(buffers[0]) or 0


_preadv = getattr(os, "preadv", _seek_and_read)
