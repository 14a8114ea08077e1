"""The other ways to read a local file: through a mapping, and past the page cache."""

from __future__ import annotations

import errno
import mmap
import os
import sys
import warnings
from collections.abc import Hashable

import numpy as np

from xr_backend.stores.base import Allocate, Changed
from xr_backend.stores.files import FileReader

_BLOCK = max(4096, mmap.PAGESIZE)  # a multiple of the logical block size of nearly every device
_refusing: dict[int, object] = {}  # the devices that a warning was given for


class MappedReader(FileReader):
    """Returns views of a mapping, which lasts until the last of them is dropped."""

    _map: mmap.mmap | None = None

    def _fetch(self, start: int, stop: int, allocate: Allocate | None) -> memoryview:
        if self._rewritten():
            raise Changed()
        if (mapped := self._map) is None:
            try:
                mapped = self._map = mmap.mmap(self._fd, self.size, access=mmap.ACCESS_READ)
            except ValueError:  # the file has become shorter
                raise Changed() from None
        if hasattr(mmap, "MADV_WILLNEED"):
            page = start - start % mmap.PAGESIZE
            mapped.madvise(mmap.MADV_WILLNEED, page, stop - page)
        return memoryview(mapped)[start:stop]

    def close(self) -> None:
        self._map = None
        super().close()


class DirectReader(FileReader):
    """Reads whole blocks into aligned memory, which the kernel fills without caching them."""

    def __init__(self, path: str, version: Hashable | None = None) -> None:
        super().__init__(path, version)
        self._path = path
        try:
            _bypass_cache(self._fd, True)
            self._direct = True
        except OSError as error:
            self._direct = False
            self._warn(error)

    def _fetch(self, start: int, stop: int, allocate: Allocate | None) -> memoryview:
        first, last = start - start % _BLOCK, stop + -stop % _BLOCK
        buffer = (allocate or _allocate_aligned)(last - first)
        direct = self._direct
        try:
            done = self._fill(buffer, first, stop - first)
        except OSError as error:
            if not direct or error.errno not in (errno.EINVAL, errno.EFAULT):
                raise
            _bypass_cache(self._fd, False)
            self._direct = False
            self._warn(error)
            done = self._fill(buffer, first, stop - first)
        return buffer[start - first : min(done, stop - first)]

    def _warn(self, error: OSError) -> None:
        if _refusing.setdefault(os.fstat(self._fd).st_dev, first := object()) is first:
            warnings.warn(
                f"The file system of {self._path!r} refuses io='direct' ({error.strerror}), so "
                "its files are read through the page cache.",
                RuntimeWarning,
                stacklevel=1,
            )


def _bypass_cache(fd: int, on: bool) -> None:
    if sys.platform == "win32":
        raise OSError(errno.EINVAL, "not supported on Windows")
    import fcntl

    if sys.platform == "darwin":
        fcntl.fcntl(fd, fcntl.F_NOCACHE, on)
    else:
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_DIRECT if on else 0)


def _allocate_aligned(size: int) -> memoryview:
    memory = np.empty(size + _BLOCK, np.uint8)
    skip = -memory.ctypes.data % _BLOCK
    return memory.data[skip : skip + size]


READERS: dict[str, type[FileReader]] = {
    "buffered": FileReader,
    "mmap": MappedReader,
    "direct": DirectReader,
}
