"""What a forked child must start afresh, since it inherits locks but not their threads."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from functools import cached_property


def in_child(reset: Callable[[], object]) -> None:
    """Have every forked child call this first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def _unlock_properties() -> None:
    """Before Python 3.12, each cached property has one lock for all instances."""
    ours = [module for name, module in sys.modules.items() if name.startswith("xr_backend.")]
    kinds = (kind for module in ours for kind in vars(module).values() if isinstance(kind, type))
    for member in (member for kind in kinds for member in vars(kind).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()


if sys.version_info < (3, 12):
    in_child(_unlock_properties)
