"""What a forked child must start afresh, and what it must be refused, since it would hang."""

from __future__ import annotations

import os
from collections.abc import Callable

from xr_backend.errors import StoreError

_users: dict[str, int] = {}


def in_child(reset: Callable[[], object]) -> None:
    """Have every forked child call this first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def claim(library: str) -> None:
    """Note that this process uses a library whose threads a fork leaves behind."""
    if _users.setdefault(library, pid := os.getpid()) != pid:
        raise StoreError(
            f"This process was forked after its parent had used {library}, which cannot survive "
            "a fork. Start processes with multiprocessing.get_context('spawn')."
        )
