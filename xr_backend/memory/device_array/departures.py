"""Tell the user, once, when an analysis leaves the GPU."""

from __future__ import annotations

import sys
import threading
import warnings
from typing import Any

from xr_backend.compat.callers import unasked_converter

_said: set[str] = set()
_lock = threading.Lock()


def ran_on_host(name: str, reason: str) -> None:
    """Warn that the function of this name was given host copies of its blocks."""
    _warn_once(name, f"ran on the host ({reason})")


def was_converted(block: Any) -> None:
    """Warn that a block became a NumPy array, if that was a step of a computation."""
    if block.size <= 1:
        return
    is_index = block.ndim == 1 and block.dtype.kind != "f"  # a mask or a count, for labels
    if (name := unasked_converter(is_index)) is not None:
        _warn_once(name, "takes NumPy arrays, so it ran on the host")


def _warn_once(name: str, what: str) -> None:
    # That of distributed also passes a worker's warning on to its clients.
    warn = getattr(sys.modules.get("distributed"), "warn", warnings.warn)
    with _lock:
        if name not in _said:
            warn(
                f"{name} {what}. Its results are right, but each block that it gets is copied from "
                "the GPU, which is slow. Select or reduce before this step, or call "
                "xr_backend.to_host before it if the rest may run on the host too.",
                RuntimeWarning,
                stacklevel=1,
            )
            _said.add(name)
