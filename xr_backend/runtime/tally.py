"""Running totals of this process's work, which `counters()` reports."""

from __future__ import annotations

import threading
import uuid

from xr_backend.runtime.forks import in_child

NAMES = ("requests", "bytes_read", "chunks_decoded", "uploads", "downloads")

_lock: threading.Lock
_process: str
_totals: dict[str, int]


def add(**amounts: int) -> None:
    with _lock:
        for name, amount in amounts.items():
            _totals[name] += amount


def snapshot() -> tuple[str, dict[str, int]]:
    """A name that no other process has, and the totals so far."""
    with _lock:
        return _process, dict(_totals)


def _reset() -> None:
    global _lock, _process, _totals
    _lock, _process, _totals = threading.Lock(), uuid.uuid4().hex, dict.fromkeys(NAMES, 0)


_reset()
in_child(_reset)
