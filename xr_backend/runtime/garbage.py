"""Keeping Python's collector of cycles from running, on any thread."""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from xr_backend.runtime.forks import in_child

_lock, _pauses, _was_on = threading.Lock(), 0, False


@contextmanager
def collection_paused() -> Iterator[None]:
    """Until the last of the threads that are within it has left."""
    global _pauses, _was_on
    with _lock:
        _was_on = _was_on if _pauses else gc.isenabled()
        _pauses += 1
        gc.disable()
    try:
        yield
    finally:
        with _lock:
            _pauses -= 1
            if _was_on and not _pauses:
                gc.enable()


def _resume() -> None:
    global _lock, _pauses
    if _pauses and _was_on:
        gc.enable()
    _lock, _pauses = threading.Lock(), 0


in_child(_resume)
