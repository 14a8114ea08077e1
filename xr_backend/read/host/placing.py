"""The decoder that takes a tile from its stored bytes to the block in one call of the kernel."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.kernels.native import Placing, Rule
from xr_backend.read.host.decoder import HostDecoder
from xr_backend.read.host.kernel import ChunkKernel, rule_of
from xr_backend.read.host.sink import BlockSink
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Decoder, FileDecoder, Part, Pieces
from xr_backend.runtime import tally
from xr_backend.stores.base import Reader

_TILE_BYTES = 2**23  # the kernel holds a chunk at a time, so only stored bytes need stay in cache


def block_decoder(array: StoredArray, sink: BlockSink) -> Decoder:
    """The fastest that can fill the sink's block."""
    host = HostDecoder(array, sink)
    if (kernel := host.kernel) and not array.options.chunk_cache:
        rule = rule_of(sink.transform, kernel.stored, sink.block.dtype)
        return PlacingDecoder(array, sink, kernel, rule, host) if rule else host
    return host


class PlacingDecoder(FileDecoder):
    """Leaves to the `host`'s decoder any tile that has an unusual or damaged chunk."""

    def __init__(
        self,
        array: StoredArray,
        sink: BlockSink,
        kernel: ChunkKernel,
        rule: Rule,
        host: HostDecoder,
    ) -> None:
        self._array, self._sink, self._host = array, sink, host
        self._kernel, self._rule = kernel, rule
        self.tile_items, self.most_items = host.tile_items, _TILE_BYTES // kernel.stored.itemsize
        self._largest = cache(array.meta.chain.max_encoded_size)

    def decode(self, tile: Tile, pieces: Pieces | Part, version: Hashable | None) -> None:
        placing = self._placing(tile)
        if isinstance(pieces, Part):
            present = placing.from_part(*pieces)
        else:
            present = placing.from_buffers(*pieces)
        if present is None:
            return self._host.decode(tile, pieces, version)
        tally.add(chunks_decoded=present)
        if present < tile.count and isinstance(pieces, Pieces):
            self._note(tile, pieces.places[0] < 0)

    def decode_shard(self, tile: Tile, reader: Reader, table: NDArray[np.int64]) -> bool:
        assert reader.descriptor is not None
        largest, gap = self._largest(tile.chunk_shape), self._array.store.max_gap
        present = self._placing(tile).from_shard(reader.descriptor, table.T, largest, gap)
        if present is None:
            return False
        reader.confirm()
        tally.add(chunks_decoded=present)
        if present < tile.count:
            self._note(tile, table[:, 1] < 0)
        return True

    def decode_files(self, tile: Tile, paths: bytes) -> list[int]:
        placed = bytearray(tile.count)
        present = self._placing(tile).from_files(paths, self._largest(tile.chunk_shape), placed)
        left = [] if present else [n for n, done in enumerate(placed) if not done]
        tally.add(chunks_decoded=tile.count - len(left))
        return left

    def flush(self) -> None:
        self._host.flush()

    def _placing(self, tile: Tile) -> Placing:
        return self._kernel.placing(tile, self._rule, self._sink.block)

    def _note(self, tile: Tile, absent: NDArray[np.bool_]) -> None:
        holes = absent.reshape(-1, *(1 for _ in tile.chunk_shape))
        self._host.holes.see(tile, holes)
        self._sink.note_holes(tile, holes)
