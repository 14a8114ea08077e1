"""The decoder that runs a chunk's codecs on the host."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.catalog.stored import StoredArray
from xr_backend.codecs.sharding import holes_of
from xr_backend.read.host import cached
from xr_backend.read.host.holes import HoleWatch
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Decoded, Decoder, Pieces, Sink
from xr_backend.runtime import tally, threads
from xr_backend.runtime.scratch import Scratch

_SCRATCH = Scratch()


class HostDecoder(Decoder):
    def __init__(self, array: StoredArray, sink: Sink) -> None:
        self._array, self._sink, self.tile_items = array, sink, sink.tile_items
        self.holes = HoleWatch(array)

    def decode(self, tile: Tile, pieces: Pieces, version: Hashable | None) -> None:
        array = self._array
        decoded = decode_tile(array.meta, tile, pieces, self._sink.landing(tile))
        if array.options.chunk_cache and version is not None:
            cached.keep(array, tile, version, decoded)
        self.holes.see(tile, decoded.holes)
        self._sink.take(tile, decoded)

    def recall(self, tile: Tile, version: Hashable) -> bool:
        threads.check_interrupt()
        if (decoded := cached.recall(self._array, tile, version)) is not None:
            self._sink.take(tile, decoded)
        return decoded is not None

    def flush(self) -> None:
        self.holes.warn()


def decode_tile(
    meta: ArrayMeta, tile: Tile, pieces: Pieces, landing: NDArray[np.uint8] | None = None
) -> Decoded:
    """The tile's stack; in `landing`, if that is given and the codecs can decode into it."""
    shape = tile.chunk_shape
    present = [piece for piece in pieces if piece is not None]
    if not present:
        return Decoded(np.broadcast_to(meta.fill, (len(pieces), *shape)), np.array(True))
    complete = len(present) == len(pieces)
    if landing is None or not complete or not meta.chain.in_place:
        itemsize = 0 if meta.dtype.hasobject else meta.dtype.itemsize
        landing = _SCRATCH.array((len(present) * math.prod(shape) * itemsize,), np.uint8)
    values, holes = meta.chain.decode(present, shape, landing), None
    tally.add(chunks_decoded=len(present))
    if type(values) is not np.ndarray:  # a nested shard, whose absent chunks are masked
        values, holes = np.ma.getdata(values), holes_of(values)
    if complete:
        return Decoded(values, holes)

    all_holes = absent_of(tile, pieces)
    absent = all_holes.reshape(-1)
    stack = np.empty((len(pieces), *shape), meta.dtype)
    stack[absent], stack[~absent] = meta.fill, values
    if holes is not None:
        all_holes = np.broadcast_to(all_holes, stack.shape).copy()
        all_holes[~absent] = holes
    return Decoded(stack, all_holes)


def absent_of(tile: Tile, pieces: Pieces) -> NDArray[np.bool_]:
    """Which chunks are absent, broadcastable to the tile's stack."""
    return np.array([piece is None for piece in pieces]).reshape(-1, *(1 for _ in tile.chunk_shape))
