"""`chunk_cache`: decoded chunks, kept for one version of the object that they came from."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from xr_backend.catalog.stored import StoredArray
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Decoded
from xr_backend.runtime import cache


def keep(array: StoredArray, tile: Tile, version: Hashable, decoded: Decoded) -> None:
    """Remember a tile of one chunk."""
    if _can_keep(decoded):
        kept = decoded.values.copy()
        kept.flags.writeable = False
        cache.CHUNKS.put(_key(array, tile, version), kept, _weight(kept), array.options.chunk_cache)


def recall(array: StoredArray, tile: Tile, version: Hashable) -> Decoded | None:
    values = cache.CHUNKS.get(_key(array, tile, version))
    return None if values is None else Decoded(values)


def _key(array: StoredArray, tile: Tile, version: Hashable) -> Hashable:
    chunk = frozenset(
        (axis, int(numbers[0]))
        for run in tile.runs
        for axis, numbers in zip(run.axes, run.chunks, strict=True)
    )
    return array.store.identity, array.path, array.fingerprint, tile.cell, version, chunk


def _can_keep(decoded: Decoded) -> bool:
    """Not objects that can be changed, since a result would share them with the cache."""
    values = decoded.values
    if decoded.holes is not None:
        return False
    return values.dtype != object or set(map(type, values.flat)) <= {str, bytes}


def _weight(values: np.ndarray) -> int:
    """The memory that a chunk holds, with that of its strings or objects."""
    if not values.dtype.hasobject:
        return values.nbytes
    return values.nbytes + sum(map(len, values.flat))
