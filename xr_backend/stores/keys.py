"""The names of objects inside a store."""

from __future__ import annotations

import os
import re

from xr_backend.errors import UnsupportedError

_WINDOWS = r"|\\|:" if os.name == "nt" else ""
_UNSAFE = re.compile(r"(?:\A|/)\.{0,2}(?:/|\Z)|\x00" + _WINDOWS)


def is_safe(key: str) -> bool:
    """Whether `key` stays inside a store: no part of it is empty, "." or ".."."""
    return _UNSAFE.search(key) is None


def checked(key: str) -> str:
    if _UNSAFE.search(key):
        raise UnsupportedError(
            f"{key!r} does not name a place inside the store. Use a path whose parts are not "
            "empty, '.' or '..'."
        )
    return key


def as_prefix(path: str) -> str:
    """What the keys under the folder `path` start with: "" for the root, else "a/b/"."""
    path = path.strip("/")
    return f"{checked(path)}/" if path else ""
