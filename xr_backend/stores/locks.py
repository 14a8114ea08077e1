"""Locks by name: among a process's threads, and among processes on a file system."""

from __future__ import annotations

import errno
import os
import sys
import threading
from contextlib import suppress
from weakref import WeakSet, WeakValueDictionary

from xr_backend.runtime.forks import in_child

if sys.platform != "win32":
    import fcntl


def thread_lock(name: str) -> threading.RLock:
    with _guard:
        return _locks.setdefault(name, threading.RLock())


def can_lock_files(folder: str) -> bool:
    """False on Windows, and on a file system that is mounted without locks."""
    if sys.platform == "win32":
        return False
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
    finally:
        os.close(descriptor)
    return True


class FileLock:
    """A file that exists only while it is locked, unless its holder was killed.

    It is a file that is open for writing, and not a folder, because NFS locks no other.
    """

    def __init__(self, path: str, descriptor: int) -> None:
        self.path, self.descriptor = path, descriptor
        _files.add(self)

    @classmethod
    def take(cls, path: str, *, wait: bool) -> FileLock | None:
        while True:
            try:
                lock = cls(path, os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
            except FileNotFoundError:
                make_folder(os.path.dirname(path))
                continue
            try:
                fcntl.flock(lock.descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                if lock.is_in_place():  # or its last holder has removed it
                    return lock
            except BaseException as error:
                lock.close()
                if isinstance(error, BlockingIOError):
                    return None
                raise
            lock.close()

    def is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(self.path), os.fstat(self.descriptor))
        except OSError:
            return False

    def release(self, *, remove: bool = True) -> None:
        with suppress(OSError):
            if remove and self.is_in_place():
                os.unlink(self.path)
        self.close()

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    __del__ = close


def make_folder(path: str) -> None:
    """Another writer may remove a folder on the way at any moment, if it is empty."""
    for left in reversed(range(20)):
        try:
            return os.makedirs(path, exist_ok=True)
        except (FileNotFoundError, FileExistsError):
            if not left:
                raise


def _start() -> None:
    """A forked child shares its parent's locked files, and would hold them if the parent died."""
    global _guard, _locks
    for lock in list(_files):
        lock.close()
    _guard, _locks = threading.Lock(), WeakValueDictionary()


_files: WeakSet[FileLock] = WeakSet()
_guard: threading.Lock
_locks: WeakValueDictionary[str, threading.RLock]
_start()
in_child(_start)
