"""An object that one writer holds for as long as it lives.

On a file system it is a locked file, which the system frees. Elsewhere it is a lease: an object
that is put on a condition, renewed by a thread, and taken over when that has stopped.
"""

from __future__ import annotations

import json
import os
import random
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

from xr_backend.errors import ConflictError, StoreError
from xr_backend.runtime import tally
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Changed, Store
from xr_backend.stores.files import failure
from xr_backend.stores.local import LocalStore
from xr_backend.stores.locks import FileLock

LEASE = 30.0  # seconds for which a lease must be seen not to change
_STALE = 20 * 60.0  # or its age by its holder's clock. S3 serves no clock that is further off.

_jitter = random.SystemRandom()
_held: set[str] = set()  # the names of this process's leases
_seen: dict[str, tuple[Any, float]] = {}  # others' leases, and since when each is unchanged


class Hold(ABC):
    @abstractmethod
    def is_ours(self) -> bool: ...

    @abstractmethod
    def release(self, *, remove: bool = True) -> None:
        """Without `remove`, the next writer finds it as if its holder had died."""


def take(store: Store, key: str, note: Any = None) -> Hold | None:
    """None if a living writer has it. Without a `note`, that of a dead one stays."""
    if isinstance(store, LocalStore) and store.arbitrates():
        return _LockedFile.take(store, key, note)
    return _Lease.take(store.volatile(), key, note)


def note_of(store: Store, key: str) -> Any:
    return _content(store, key).get("note")


def pauses(options: Options, what: str) -> Iterator[None]:
    """Each step waits a little longer for other writers, who do `what`."""
    deadline, pause = time.monotonic() + options.write.wait, 0.002
    while time.monotonic() < deadline:
        time.sleep(pause * _jitter.uniform(0.5, 1.5))
        pause = min(1.5 * pause, 0.5)
        yield
    raise ConflictError(
        f"Other writers {what}. Gave up after {options.write.wait:g} s: write again later, or "
        "allow more with the setting xr_backend.write.wait."
    )


class _LockedFile(Hold):
    def __init__(self, lock: FileLock) -> None:
        self._lock = lock

    @classmethod
    def take(cls, store: LocalStore, key: str, note: Any) -> Hold | None:
        lock = None
        try:
            lock = FileLock.take(store.path(key), wait=False)
            if lock is not None and note is not None:
                os.write(lock.descriptor, json.dumps({"note": note}).encode())
        except OSError as error:
            if lock is not None:
                lock.release()
            raise failure("write", error, store.path(key)) from error
        return None if lock is None else cls(lock)

    def is_ours(self) -> bool:
        return self._lock.is_in_place()

    def release(self, *, remove: bool = True) -> None:
        self._lock.release(remove=remove)


class _Lease(Hold):
    def __init__(self, store: Store, key: str, note: Any) -> None:
        self._store, self._key, self._note, self._name = store, key, note, uuid.uuid4().hex
        self._tag: Hashable | None = None
        self._renewed, self._lost = 0.0, False
        self._ended, self._renewing = threading.Event(), threading.RLock()

    @classmethod
    def take(cls, store: Store, key: str, note: Any) -> Hold | None:
        with store.exclusive(key):
            tag = store.tag(key)
            found = {} if tag is None else _content(store, key)
            if found and _is_alive(store, key, found):
                return None
            lease = cls(store, key, found.get("note") if note is None else note)
            lease._tag = tag
            if not lease._put():
                return None
            _held.add(lease._name)
        if store.home is None:
            threading.Thread(target=lease._keep, name="xr_backend-lease", daemon=True).start()
        return lease

    def is_ours(self) -> bool:
        """It is renewed first, unless much of it is left."""
        with self._renewing:
            if not self._lost and time.monotonic() - self._renewed > LEASE / 4:
                ours = _content(self._store, self._key).get("name") == self._name
                self._lost = not (ours and self._put())
            return not self._lost

    def release(self, *, remove: bool = True) -> None:
        if self._ended.is_set():
            return
        self._ended.set()
        with self._renewing, self._store.exclusive(self._key), suppress(StoreError):
            try:
                if remove and self.is_ours():
                    self._store.delete(self._key)
            finally:
                self._lost = True
                _held.discard(self._name)

    def _put(self) -> bool:
        began = time.monotonic()
        content = {"name": self._name, "process": _process(), "time": time.time()}
        data = json.dumps(content | {"note": self._note}).encode()
        try:
            self._tag = self._store.put_if(self._key, [data], self._tag)
        except Changed:  # by ourselves, if a reply was lost and the request made again
            self._tag = self._store.tag(self._key)
            if _content(self._store, self._key).get("name") != self._name:
                return False
        self._renewed = began
        return True

    def _keep(self) -> None:
        while not self._ended.wait(LEASE / 8):
            with suppress(StoreError):
                self.is_ours()


def _is_alive(store: Store, key: str, content: dict[str, Any]) -> bool:
    if content.get("process") == _process() or store.home is not None:
        return content.get("name") in _held
    place, now = store.place(key), time.monotonic()
    if _seen.get(place, (None,))[0] != content:
        _seen[place] = content, now
    stamp = content.get("time")
    return (
        now - _seen[place][1] < LEASE and isinstance(stamp, float) and time.time() - stamp < _STALE
    )


def _content(store: Store, key: str) -> dict[str, Any]:
    """Empty if it is gone, or is a locked file that is still being written."""
    try:
        content = json.loads(bytes(store.get(key) or b""))
    except (ValueError, Changed):
        return {}
    return content if isinstance(content, dict) else {}


def _process() -> str:
    return tally.snapshot()[0]
