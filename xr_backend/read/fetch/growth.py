"""Signs that an array has changed since its metadata was consolidated."""

from __future__ import annotations

import warnings
from contextlib import suppress
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.consolidated import MAY_BE_STALE
from xr_backend.catalog.zarr.files import Documents, join
from xr_backend.errors import XrBackendError
from xr_backend.read.plan import Tile

_looked_at: WeakSet[StoredArray] = WeakSet()


def warn_if_grown(array: StoredArray, tile: Tile, table: NDArray[np.int64]) -> None:
    """Warn if a shard's index shows that the array has grown.

    Shrinking an array also leaves chunks past its end, so one request confirms the sign.
    """
    if array.consolidated and _passes_end(array, tile, table) and array not in _looked_at:
        _looked_at.add(array)
        if (shape := _stored_shape(array)) not in (None, list(array.meta.shape)):
            warnings.warn(
                f"Variable {array.path!r} of {array.store.name!r} was opened with shape "
                f"{list(array.meta.shape)}, but now has shape {shape!r:.200}. {MAY_BE_STALE}",
                RuntimeWarning,
                stacklevel=1,
            )


def _passes_end(array: StoredArray, tile: Tile, table: NDArray[np.int64]) -> bool:
    meta = array.meta
    for axis, (cell, size) in enumerate(zip(tile.cell, tile.chunk_shape, strict=True)):
        used = -(-(meta.shape[axis] - meta.shards[axis].start(cell)) // size)
        if (
            used < table.shape[axis]
            and table[(slice(None),) * axis + (slice(used, None),)].max() > 0
        ):
            return True
    return False


def _stored_shape(array: StoredArray) -> object:
    with suppress(XrBackendError):
        document = Documents(array.store, array.options).get(join(array.path, "zarr.json"))
        return (document or {}).get("shape")
    return None
