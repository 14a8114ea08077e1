"""Getting files into and out of the operating system's page cache."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

_BLOCK = 4 * 2**20
_LEFT_OVER = 0.01  # of their pages, for files that count as evicted


def read_through(paths: Sequence[str]) -> None:
    """Read the files from end to end, one after another, and keep nothing."""
    buffer = bytearray(_BLOCK)
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def evict(paths: Sequence[str]) -> bool | None:
    """Drop these files from the cache. Whether they left it, or None if the system will not say."""
    if not hasattr(os, "posix_fadvise"):
        return False
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            with suppress(OSError):
                os.fdatasync(file)  # pages that are yet to be written would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    share = cached_share(paths)
    return None if share is None else share <= _LEFT_OVER


def cached_share(paths: Sequence[str]) -> float | None:
    """The share of the files' pages that is in the cache, or None if the system will not say."""
    cached = total = 0
    for path in filter(os.path.getsize, paths):
        if (pages := _cached_pages(path)) is None:
            return None
        cached, total = cached + int(np.count_nonzero(pages)), total + len(pages)
    return cached / total if total else 0.0


def _cached_pages(path: str) -> np.ndarray | None:
    # Linux calls every page cached, unless the file is the caller's own or is writable.
    if os.stat(path).st_uid != os.geteuid() and not os.access(path, os.W_OK):
        return None
    with suppress(OSError), open(path, "rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            pages = np.zeros(-(-len(mapped) // mmap.PAGESIZE), np.uint8)
            start = ctypes.c_void_p(np.frombuffer(mapped, np.uint8).ctypes.data)
            size, answer = ctypes.c_size_t(len(mapped)), ctypes.c_void_p(pages.ctypes.data)
            failed = ctypes.CDLL(None).mincore(start, size, answer)
        return None if failed else pages & 1
    return None
