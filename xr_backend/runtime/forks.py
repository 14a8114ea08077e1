"""What a forked child inherits from Python itself, and would wait on for ever."""

from __future__ import annotations

import sys
import threading
from functools import cached_property


def recover() -> None:
    if sys.version_info < (3, 12):
        _unlock_properties()


def _unlock_properties() -> None:
    """Before Python 3.12, each cached property has one lock for all instances."""
    ours = [module for name, module in sys.modules.items() if name.startswith("xr_backend.")]
    kinds = (kind for module in ours for kind in vars(module).values() if isinstance(kind, type))
    for member in (member for kind in kinds for member in vars(kind).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()
