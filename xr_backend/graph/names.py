"""Dask names, which are equal only for tasks that give equal results."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """A token for arrays, values whose repr says everything, and tuples of these.

    It takes a tenth of the time of Dask's `tokenize`, and every read task needs one.
    """
    return hashlib.blake2b(b"".join(_spell(parts)), digest_size=16).hexdigest()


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
