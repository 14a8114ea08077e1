"""`missing_chunks="warn"` and `"raise"`."""

from __future__ import annotations

import sys
import warnings

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.errors import MissingChunkError
from xr_backend.read.host import stacks
from xr_backend.read.plan import Tile


class HoleWatch:
    """Objects to absent chunks, if any of their values is wanted."""

    def __init__(self, array: StoredArray) -> None:
        self._array, self._policy = array, array.options.missing_chunks
        self._cells: set[tuple[int, ...]] = set()

    def see(self, tile: Tile, holes: NDArray[np.bool_] | None) -> None:
        if holes is not None and self._policy in ("warn", "raise") and _any_wanted(tile, holes):
            cells = self._keyed(tile, holes)
            if self._policy == "raise":
                raise self._error(min(cells))
            self._cells.update(cells)

    def warn(self) -> None:
        """Once for a read, from its own thread: there, a cluster's worker can tell its client."""
        if self._cells:
            error, others = self._error(min(self._cells)), len(self._cells) - 1
            message = f"{error} Other keys with absent chunks: {others}." if others else str(error)
            sys.modules.get("distributed", warnings).warn(message, RuntimeWarning, stacklevel=1)

    def _keyed(self, tile: Tile, holes: NDArray[np.bool_]) -> list[tuple[int, ...]]:
        """The cells whose keys name the absent chunks."""
        if self._array.meta.sharding or tile.count == 1:
            return [tile.object_cell(self._array.meta)]
        absent = np.broadcast_to(holes, (tile.count, *holes.shape[1:])).reshape(tile.count, -1)
        return list(map(tuple, tile.cells()[absent.any(axis=1)].tolist()))

    def _error(self, cell: tuple[int, ...]) -> MissingChunkError:
        array = self._array
        error = MissingChunkError(
            "A chunk is absent: it was lost, or its writer left it out for being all fill. "
            "Restore it, or open with missing_chunks='nan' or 'fill'. `xr-backend verify` lists "
            "all that are absent."
        )
        error.store, error.variable, error.key = array.store.name, array.path, array.key(cell)
        return error


def _any_wanted(tile: Tile, holes: NDArray[np.bool_]) -> bool:
    """Something is wanted of each of a tile's chunks, but not of each chunk nested in those."""
    shape = tile.stack_shape
    if holes.size <= tile.count:
        return bool(holes.any())
    return bool(stacks.wanted_values(tile, np.broadcast_to(holes, shape)).any())
