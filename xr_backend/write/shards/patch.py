"""What a write changes in one shard.

A patch keeps whatever it does not cover, also beyond the array's end: another writer may have
appended there since the array's shape was read.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.errors import CorruptDataError
from xr_backend.indexing import positions as pos
from xr_backend.read.host import stacks
from xr_backend.read.host.decoder import decode_tile
from xr_backend.read.plan import Tile
from xr_backend.runtime import threads
from xr_backend.write.shards import shard, tiles
from xr_backend.write.shards.shard import Chunks

Pack = Callable[[NDArray[Any]], NDArray[Any]]

TILE_BYTES = 2**20


class Patch(ABC):
    def __init__(self, array: StoredArray, wanted: Tile, *, keep_empty: bool) -> None:
        self.array, self.wanted, self.key = array, wanted, array.key(wanted.cell)
        self.keep_empty = keep_empty or not array.meta.has_fill_value
        self._counts = array.meta.chunk_counts(wanted.cell)
        self._ready: dict[Tile, Chunks] = {}

    @cached_property
    def is_whole(self) -> bool:
        return self.wanted.count == math.prod(self._counts) and self._covers(self.wanted)

    def prepare(self, width: int, *, merging: bool) -> None:
        """Encode, on up to `width` cores, what does not depend on the stored shard."""
        chosen = [tile for tile in self._tiles if not merging or self._covers(tile)]
        many_callers = self.array.store.at_once(self.array.options) > 1
        each = threads.compute_on_pool if many_callers else threads.compute_each
        if chosen:
            each(lambda tile: self._ready.update({tile: self._encode(tile, {})}), chosen, width)

    def over(self, data: memoryview | None) -> Chunks:
        """The chunks of the stored shard `data`, once it is patched.

        This uses one thread. Its caller holds a lock, for which the pool's may be waiting.
        """
        meta, cell = self.array.meta, self.wanted.cell
        try:
            old = shard.split(meta, cell, data)
        except CorruptDataError:
            replaced = tiles.covered(meta, self.wanted, in_bounds=True).sum()
            if replaced < meta.chunks_in_bounds(cell):
                raise
            old = {}
        new = dict(old)
        for tile in self._tiles:
            new |= self._ready.get(tile) or self._encode(tile, old)
        return new

    def forget(self) -> None:
        """Let go of the encoded chunks."""
        self._ready.clear()

    @abstractmethod
    def _values(self, tile: Tile) -> NDArray[Any]:
        """The tile's part of the flat block, in the stored type."""

    @cached_property
    def _tiles(self) -> list[Tile]:
        chunk_bytes = math.prod(self.wanted.chunk_shape) * max(1, self.array.meta.dtype.itemsize)
        return self.wanted.cut(max(1, TILE_BYTES // chunk_bytes))

    def _covers(self, tile: Tile) -> bool:
        return tile.is_whole or bool(tiles.covered(self.array.meta, tile).all())

    def _encode(self, tile: Tile, old: Chunks) -> Chunks:
        meta, values = self.array.meta, self._values(tile)
        if not tile.is_whole:
            try:
                before = self._decode(tile, old, tiles.covered(meta, tile).tolist())
            except CorruptDataError:  # writing all of a damaged chunk repairs it
                before = self._decode(tile, old, tiles.covered(meta, tile, in_bounds=True).tolist())
            values = tiles.overlay(tile, before, values, meta.dtype)
        stack = tiles.stack(tile, values)
        empty = [False] * len(stack) if self.keep_empty else tiles.all_fill(stack, meta.fill)
        # `bytes` copies only what still lies in the stack, whose memory is used again.
        return {
            number: None if empty[n] else bytes(meta.chain.encode(stack[n, ...]))
            for n, number in enumerate(self._numbers(tile))
        }

    def _decode(self, tile: Tile, chunks: Chunks, skipped: list[bool]) -> NDArray[Any]:
        along = zip(self._numbers(tile), skipped, strict=True)
        pieces = (None if skip else chunks.get(number) for number, skip in along)
        views = [None if piece is None else memoryview(piece) for piece in pieces]
        return decode_tile(self.array.meta, tile, views).values

    def _numbers(self, tile: Tile) -> list[int]:
        return tile.numbers(self._counts).tolist()


class FromValues(Patch):
    def __init__(
        self,
        array: StoredArray,
        wanted: Tile,
        flat: NDArray[Any],
        pack: Pack | None,
        *,
        keep_empty: bool,
    ) -> None:
        super().__init__(array, wanted, keep_empty=keep_empty)
        self._flat, self._pack = flat, pack

    def _values(self, tile: Tile) -> NDArray[Any]:
        values = pos.take(self._flat, tile.target)
        return values if self._pack is None else self._pack(values)


class FromShard(Patch):
    """The wanted positions of another shard, at the key `source`. If it is absent, holes."""

    def __init__(
        self, array: StoredArray, wanted: Tile, source: str | None, *, keep_empty: bool
    ) -> None:
        super().__init__(array, wanted, keep_empty=keep_empty)
        self.source = source

    def forget(self) -> None:
        super().forget()
        vars(self).pop("_chunks", None)

    @cached_property
    def _chunks(self) -> Chunks:
        data = None if self.source is None else self.array.store.get(self.source)
        return shard.split(self.array.meta, self.wanted.cell, data)

    def _encode(self, tile: Tile, old: Chunks) -> Chunks:
        if self._covers(tile):
            return {number: self._chunks.get(number) for number in self._numbers(tile)}
        return super()._encode(tile, old)

    def _values(self, tile: Tile) -> NDArray[Any]:
        stack = self._decode(tile, self._chunks, [False] * tile.count)
        return stacks.wanted_values(tile, stack).astype(self.array.meta.dtype)  # a copy
