"""Where a key really is, whichever way its store was opened."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from weakref import WeakValueDictionary

from xr_backend.stores.base import Store
from xr_backend.stores.local import LocalStore
from xr_backend.stores.subtree import Subtree


def place(store: Store, path: str) -> str:
    """A name that ends in "/", and that the places of all keys under `path` start with."""
    if isinstance(store, Subtree):
        return place(store.whole, f"{store.name[len(store.whole.name) + 1 :]}/{path}")
    if isinstance(store, LocalStore):
        where = os.path.realpath(os.path.join(store.root, path)).replace(os.sep, "/")
    elif "/" in store.name:
        where = f"{store.name.rstrip('/')}/{path}"
    else:  # it has no address, and is known only by the object that it wraps
        held = (getattr(store, name, None) for name in ("_mapping", "_given", "store"))
        where = f"{id(next((each for each in held if each is not None), store))}/{path}"
    return where.rstrip("/") + "/"


def lock(store: Store, key: str) -> threading.RLock:
    """The lock that this process's threads hold while they change an object."""
    name = place(store, key)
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
