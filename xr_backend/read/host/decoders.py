"""The decoder that runs a chunk's codecs on the host."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.codecs.sharding import holes_of
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Decoded, Pieces
from xr_backend.runtime import tally
from xr_backend.runtime.scratch import Scratch

_SCRATCH = Scratch()


class HostDecoder:
    def __init__(self, meta: ArrayMeta) -> None:
        self.meta = meta

    def decode(self, tile: Tile, pieces: Pieces, landing: NDArray[np.uint8] | None) -> Decoded:
        meta, shape = self.meta, tile.chunk_shape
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

        absent = np.array([piece is None for piece in pieces])
        stack = np.empty((len(pieces), *shape), meta.dtype)
        stack[absent], stack[~absent] = meta.fill, values
        all_holes = absent.reshape(-1, *(1 for _ in shape))
        if holes is not None:
            all_holes = np.broadcast_to(all_holes, stack.shape).copy()
            all_holes[~absent] = holes
        return Decoded(stack, all_holes)
