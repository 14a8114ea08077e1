"""The write loop: plan, encode, merge with what is stored, publish."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.arrays import positions as pos
from xr_backend.arrays import threads
from xr_backend.arrays.decoders import HostDecoder
from xr_backend.arrays.plan import Tile
from xr_backend.arrays.selection import Selection
from xr_backend.arrays.stored import StoredArray
from xr_backend.memory.cuda import download, is_on_device
from xr_backend.memory.prototype import NUMPY, Prototype
from xr_backend.write.commit import locks
from xr_backend.write.shards import tiles
from xr_backend.write.shards.shard import Chunks, ShardFile

_TILE_BYTES = 2**20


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
    array: StoredArray
    write_empty_chunks: bool = True
    pack: Callable[[NDArray[Any]], NDArray[Any]] | None = None  # element-wise, to the stored type

    def write(self, selection: Selection, values: NDArray[Any], width: int = threads.CORES) -> None:
        """Store values of the selection's shape, encoding on up to `width` cores."""
        if not selection.size:
            return
        array, dims = self.array, list(selection.flat_dims)
        free = [dim for dim in range(values.ndim) if dim not in dims]
        flat = values.transpose(dims + free).reshape(selection.flat_shape)
        plan = array.plan(selection.groups)
        nbytes = plan.decoded_items * array.meta.dtype.itemsize
        width = width if nbytes > _TILE_BYTES else 1

        def write_shard(numbered: tuple[int, Tile]) -> None:
            number, wanted = numbered
            shared = array.store.remote or len(plan) - number <= width
            with array.location(array.key(wanted.cell)):
                self._write_shard(wanted, flat, width if shared else 1)

        if array.store.remote:
            remote = array.options.remote
            each = math.prod(array.meta.extent(next(iter(plan)).cell)) * array.meta.dtype.itemsize
            fitting = remote.memory_bytes // max(1, each)
            in_flight = min(len(plan), remote.concurrency, max(1, fitting))
            threads.wait_each(write_shard, enumerate(plan), in_flight)
        else:
            threads.compute_each(write_shard, enumerate(plan), min(len(plan), width))

    def _write_shard(self, wanted: Tile, flat: NDArray[Any], width: int) -> None:
        meta, file = self.array.meta, ShardFile(self.array, wanted.cell)
        chunk_bytes = math.prod(wanted.chunk_shape) * max(1, flat.itemsize)
        covered: list[Tile] = []
        partial: list[Tile] = []
        for tile in wanted.cut(max(1, _TILE_BYTES // chunk_bytes)):
            (covered if tile.is_whole or tiles.covered(meta, tile).all() else partial).append(tile)

        new: Chunks = {}
        each = threads.compute_on_pool if self.array.store.remote else threads.compute_each
        if covered:
            each(lambda t: new.update(self._encode(file, t, flat, {})), covered, width)
        # The pool's threads may be waiting for this lock, so its holder must not wait for them.
        with locks.lock(self.array.store, file.key):
            old = {} if len(new) == meta.chunks_in_bounds(wanted.cell) else file.read()
            for tile in partial:
                new.update(self._encode(file, tile, flat, old))
            threads.check_interrupt()
            file.publish(old | new)

    def _encode(self, file: ShardFile, tile: Tile, flat: NDArray[Any], old: Chunks) -> Chunks:
        meta, numbers = self.array.meta, tile.numbers(file.counts).tolist()
        values = pos.take(flat, tile.target)
        if self.pack is not None:
            values = self.pack(values)
        if not tile.is_whole:
            gone = tiles.covered(meta, tile).tolist()
            pieces = [None if g else old.get(n) for n, g in zip(numbers, gone, strict=True)]
            views = [None if piece is None else memoryview(piece) for piece in pieces]
            before = HostDecoder(meta).decode(tile, views, None).values
            values = tiles.overlay(tile, before, values, meta.dtype)
        stack = tiles.stack(tile, values)
        keep_all = self.write_empty_chunks or not meta.has_fill_value
        empty = [False] * len(stack) if keep_all else tiles.all_fill(stack, meta.fill)
        encode = meta.chain.encode
        # `bytes` copies only what still lies in the stack, whose memory is used again.
        return {
            number: None if empty[n] else bytes(encode(stack[n, ...]))
            for n, number in enumerate(numbers)
        }
