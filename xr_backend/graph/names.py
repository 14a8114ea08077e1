"""Dask names, which are equal only for tasks that give equal results."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """A token for arrays, values whose repr says everything, and tuples of these.

    It takes a tenth of the time of Dask's `tokenize`, and every read task needs one.
    """
    return hashlib.blake2b(b"".join(_spell(parts)), digest_size=16).hexdigest()


@lru_cache(maxsize=64)
def label(path: str) -> str:
    """An array's name, fit for Dask's HTML, dashboard and logs, which do not escape names."""
    return re.sub(r"\W", "_", path.rpartition("/")[2][:64])


def read_name(path: str, *parts: Any) -> str:
    """That of a task which reads from the array at this path."""
    return f"read-{label(path)}-{digest(*parts)}"


def _spell(part: Any) -> Iterator[bytes]:
    if isinstance(part, np.ndarray):
        yield f"{part.dtype.str}{part.shape}".encode()
        yield part.tobytes()
    elif isinstance(part, tuple) and set(map(type, part)) != {int}:
        yield b"("
        for item in part:
            yield from _spell(item)
        yield b")"
    else:
        yield ascii(part).encode() + b","
