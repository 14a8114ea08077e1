"""The sink that fills a block on the host."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.indexing import positions as pos
from xr_backend.read.host import kernel, stacks
from xr_backend.read.host.transform import unpack
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Decoded
from xr_backend.read.transform import Transform

_TILE_BYTES = 2**21  # stays in cache, and outweighs what Python spends on a tile


class BlockSink:
    """Places the wanted values in a flat block: raw, or unpacked if there is a `transform`."""

    def __init__(
        self, array: StoredArray, block: NDArray[Any], transform: Transform | None
    ) -> None:
        self.block, self.transform = block, transform or Transform.identity(block.dtype)
        self.tile_items = _TILE_BYTES // max(1, array.meta.dtype.itemsize)
        self._raw = not (self.transform.unpacks or block.dtype.hasobject)
        self._raw &= block.dtype == array.meta.dtype
        self._compiled = kernel.suits(array)
        self._holes: list[tuple[Tile, NDArray[np.bool_]]] | None = None
        if array.options.missing_chunks == "nan":
            self._holes = []

    def landing(self, tile: Tile) -> NDArray[np.uint8] | None:
        if self._may_land(tile):
            place = pos.take(self.block, tile.target)
            if place.flags.c_contiguous:
                return place.reshape(-1).view(np.uint8)
        return None

    def take(self, tile: Tile, decoded: Decoded) -> None:
        stack = decoded.values
        if decoded.holes is not None:
            self.note_holes(tile, decoded.holes)
        if self._may_land(tile) and np.may_share_memory(stack, self.block):
            return
        if self._compiled and kernel.place_stack(tile, stack, self.transform, self.block):
            return
        if tile.is_whole:
            return stacks.lay_out(tile, stack, pos.take(self.block, tile.target), self.transform)
        values = stacks.wanted_values(tile, stack)
        if pos.gives_view(tile.target):
            stacks.place(values, pos.take(self.block, tile.target), self.transform)
        else:
            pos.put(self.block, tile.target, unpack(values, self.transform))

    def note_holes(self, tile: Tile, holes: NDArray[np.bool_]) -> None:
        if self._holes is not None:
            self._holes.append((tile, np.broadcast_to(holes, tile.stack_shape)))

    def _may_land(self, tile: Tile) -> bool:
        return self._raw and tile.is_whole and tile.layout[:1] == (tile.count,)

    def holes(self) -> NDArray[np.bool_] | None:
        """Where the block has values of absent chunks, if `missing_chunks="nan"` and it has any."""
        if not self._holes:
            return None
        mask = np.zeros(self.block.shape, bool)
        for tile, holes in self._holes:
            pos.put(mask, tile.target, stacks.wanted_values(tile, holes))
        return mask
