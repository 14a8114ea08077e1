"""Keeping two writers from changing one object at once."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from weakref import WeakValueDictionary

from xr_backend.stores.base import Store
from xr_backend.stores.local import LocalStore


def lock(store: Store, key: str) -> threading.RLock:
    """The lock that this process's threads hold while they change an object."""
    name = store.place(key)
    with _guard:
        return _locks.setdefault(name, threading.RLock())


@contextmanager
def metadata_lock(store: Store) -> Iterator[None]:
    """Keeps out other threads and, from a local folder that can be locked, other processes."""
    with lock(store, "zarr.json"), ExitStack() as stack:
        if isinstance(store, LocalStore):
            with suppress(ImportError, OSError):
                import fcntl

                stack.callback(os.close, folder := os.open(store.root, os.O_RDONLY))
                fcntl.flock(folder, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # a forked child shares it
        yield


def _start() -> None:
    global _guard, _locks
    _guard, _locks = threading.Lock(), WeakValueDictionary()


_guard: threading.Lock
_locks: WeakValueDictionary[str, threading.RLock]
_start()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start)
