"""From a selection and its values to a patch for each shard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.indexing.selection import Selection
from xr_backend.memory.cuda import download, is_on_device
from xr_backend.memory.prototype import NUMPY, Prototype
from xr_backend.read.fetch.objects import decoded_size
from xr_backend.read.plan import Plan, Tile
from xr_backend.write.shards import patch
from xr_backend.write.shards.patch import FromValues, Pack, Patch

P = TypeVar("P", bound=Patch)


def on_host(block: Any, prototype: Prototype = NUMPY) -> Any:
    """What NumPy can make an array of. Values that are on the host already stay where they are."""
    if is_on_device(block):
        return download(block)
    if np.ma.is_masked(block):
        raise TypeError("Zarr has no masked arrays. Write values.filled(np.nan) instead.")
    if isinstance(block, np.ndarray | np.generic | list | tuple) or np.isscalar(block):
        return block
    if prototype != NUMPY and isinstance(block, type(prototype.empty((0,), np.dtype("uint8")))):
        return prototype.to_host(block)
    return block


@dataclass(frozen=True, eq=False)
class Writer:
    array: StoredArray  # as it will be once the write is committed
    shown: tuple[int, ...] | None  # its shape until then, or None if it is new
    write_empty_chunks: bool = True
    pack: Pack | None = None  # element-wise, to the stored type

    def is_shown(self, tile: Tile) -> bool:
        """Whether readers see some of this shard before the write is committed."""
        along = zip(self.array.meta.shards, tile.cell, self.shown or (), strict=False)
        return self.shown is not None and all(axis.start(n) < end for axis, n, end in along)

    def tiles(self, selection: Selection) -> list[Tile]:
        """One for each shard."""
        return list(Plan.of(self.array.meta, selection.groups)) if selection.size else []

    def patches(self, selection: Selection, values: NDArray[Any]) -> list[Patch]:
        """`values` have the selection's shape."""
        if not selection.size:
            return []
        dims = list(selection.flat_dims)
        free = [dim for dim in range(values.ndim) if dim not in dims]
        flat = values.transpose(dims + free).reshape(selection.flat_shape)
        return [
            FromValues(self.array, tile, flat, self.pack, keep_empty=self.write_empty_chunks)
            for tile in self.tiles(selection)
        ]


def each_patch(deliver: Callable[[P, int], object], patches: Sequence[P], width: int) -> None:
    """Call `deliver` with each patch of one store, and the cores that it may use of `width`."""
    if not patches:
        return
    store, options = patches[0].array.store, patches[0].array.options
    sizes = [decoded_size(each.array, each.wanted) for each in patches]
    width = width if sum(sizes) > patch.TILE_BYTES else 1

    def one(numbered: tuple[int, P]) -> None:
        number, each = numbered
        # A thread keeps a shard to itself until there are too few left to go round.
        shared = store.at_once(options) > 1 or len(patches) - number <= width
        with each.array.location(each.key):
            deliver(each, width if shared else 1)
        each.forget()

    count, size = len(patches), max(sizes)
    store.for_each(
        one, enumerate(patches), options, width, count=count, item_bytes=size, putting=True
    )
