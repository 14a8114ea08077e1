"""What a forked child must be refused, since it would hang."""

from __future__ import annotations

import os

from xr_backend.errors import StoreError

_users: dict[str, int] = {}


def claim(library: str) -> None:
    """Note that this process uses a library whose threads a fork leaves behind."""
    if _users.setdefault(library, pid := os.getpid()) != pid:
        raise StoreError(
            f"This process was forked after its parent had used {library}, which cannot survive "
            "a fork. Start processes with multiprocessing.get_context('spawn')."
        )
