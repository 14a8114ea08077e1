"""The names of objects inside a store."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from xr_backend.errors import UnsupportedError

METADATA = frozenset({"zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata"})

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


def partial_name() -> str:
    """A name for an object that is being written, and will be renamed when it is whole."""
    return f".{os.urandom(8).hex()}.partial"


def as_path(path: str) -> str:
    """The folder `path`, checked and with no outer slashes."""
    return checked(path) if (path := path.strip("/")) else ""


def as_prefix(path: str) -> str:
    """What the keys under the folder `path` start with: "" for the root, else "a/b/"."""
    return f"{path}/" if (path := as_path(path)) else ""


def inside(prefix: str, names: Iterable[str]) -> Iterator[str]:
    """The names in a listing that really lie under `prefix`, with it taken off."""
    rests = (name[len(prefix) :] for name in names if name.startswith(prefix))
    return filter(is_safe, rests)


def under(prefix: str, names: Iterable[str]) -> Iterator[str]:
    """As `inside`, with the prefix left on."""
    return (prefix + rest for rest in inside(prefix, names))


def folders_of(prefix: str, keys: Iterable[str]) -> list[str]:
    """The sorted names of the folders that the keys imply directly under `prefix`."""
    return sorted({rest.partition("/")[0] for rest in inside(prefix, keys) if "/" in rest})
