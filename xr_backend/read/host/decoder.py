"""The decoder that runs a chunk's codecs on the host."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.catalog.stored import StoredArray
from xr_backend.codecs.blosc_blocks import decode_blocks
from xr_backend.codecs.sharding import holes_of
from xr_backend.read.host import cached
from xr_backend.read.host.holes import HoleWatch
from xr_backend.read.host.kernel import ChunkKernel
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Decoded, Decoder, Part, Pieces, Sink
from xr_backend.runtime import tally, threads
from xr_backend.runtime.scratch import Scratch

_SCRATCH = Scratch()


class HostDecoder(Decoder):
    def __init__(self, array: StoredArray, sink: Sink) -> None:
        self._array, self._sink, self.tile_items = array, sink, sink.tile_items
        self.kernel, self.holes = ChunkKernel.of(array), HoleWatch(array)

    def decode(self, tile: Tile, pieces: Pieces | Part, version: Hashable | None) -> None:
        array = self._array
        if isinstance(pieces, Part):
            decoded = decode_part(array.meta, tile, pieces)
        else:
            decoded = self._decode(tile, pieces, self._sink.landing(tile))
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

    def _decode(self, tile: Tile, pieces: Pieces, landing: NDArray[np.uint8] | None) -> Decoded:
        meta, shape = self._array.meta, tile.chunk_shape
        if self.kernel and pieces.buffers:
            room = landing if landing is not None and meta.chain.in_place else _room(meta, tile)
            if (present := self.kernel.stack(tile, pieces, room)) is not None:
                tally.add(chunks_decoded=present)
                holes = None if present == tile.count else pieces.holes(len(shape))
                return Decoded(meta.chain.view(room, tile.count, shape), holes)
        return decode_tile(meta, tile, pieces.tolist(), landing)


def decode_part(meta: ArrayMeta, tile: Tile, part: Part) -> Decoded:
    room = _room(meta, tile)
    decode_blocks(part.header, part.starts, part.buffers, room.data)
    tally.add(chunks_decoded=1)
    return Decoded(meta.chain.view(room, 1, tile.chunk_shape))


def decode_tile(
    meta: ArrayMeta,
    tile: Tile,
    pieces: Sequence[memoryview | None],
    landing: NDArray[np.uint8] | None = None,
) -> Decoded:
    """The tile's stack; in `landing`, if that is given and the codecs can decode into it."""
    shape = tile.chunk_shape
    present = [piece for piece in pieces if piece is not None]
    if not present:
        return Decoded(np.broadcast_to(meta.fill, (len(pieces), *shape)), np.array(True))
    complete = len(present) == len(pieces)
    if landing is None or not complete or not meta.chain.in_place:
        landing = _room(meta, tile)
    values, holes = meta.chain.decode(present, shape, landing), None
    tally.add(chunks_decoded=len(present))
    if type(values) is not np.ndarray:  # a nested shard, whose absent chunks are masked
        values, holes = np.ma.getdata(values), holes_of(values)
    if complete:
        return Decoded(values, holes)

    absent = np.array([piece is None for piece in pieces])
    all_holes = absent.reshape(-1, *(1 for _ in shape))
    stack = np.empty((len(pieces), *shape), meta.dtype)
    stack[absent], stack[~absent] = meta.fill, values
    if holes is not None:
        all_holes = np.broadcast_to(all_holes, stack.shape).copy()
        all_holes[~absent] = holes
    return Decoded(stack, all_holes)


def _room(meta: ArrayMeta, tile: Tile) -> NDArray[np.uint8]:
    itemsize = 0 if meta.dtype.hasobject else meta.dtype.itemsize
    return _SCRATCH.array((tile.items * itemsize,), np.uint8)
