"""Bringing whole chunks to the device, however little of each a plan asks for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from xr_backend.read.cuda.read import read_tiles
from xr_backend.read.cuda.values import Values
from xr_backend.read.plan import Plan, Run, Tile
from xr_backend.read.source import Source
from xr_backend.read.stages import Decoded, Sink


def read_chunks(source: Source, plan: Plan, take: Callable[[Tile, Any], None], width: int) -> None:
    """As `read_tiles`, but `take` gets each tile and its unpacked stack, as a CuPy array."""

    def take_values(values: Values) -> None:
        tile = cast(_Stack, values.tile).original
        take(tile, values.unpacked().reshape(tile.count, *tile.chunk_shape))

    read_tiles(source, plan, take_values, width, wrap=_WholeChunks)


class _Stack(Tile):
    """All of another tile's chunks, as if they lay end to end along the first axis."""

    def __init__(self, tile: Tile) -> None:
        runs = []
        for axis, (cell, size) in enumerate(zip(tile.cell, tile.chunk_shape, strict=True)):
            count = 1 if axis else tile.count
            everything = range(count * size)
            runs.append(Run((axis,), (cell,), (size,), (range(count),), (everything,), everything))
        super().__init__(tuple(runs))
        self.original = tile


class _WholeChunks:
    def __init__(self, sink: Sink) -> None:
        self._sink, self.tile_items = sink, sink.tile_items
        self._stacks: dict[int, _Stack] = {}  # a sink knows a landing by its tile's identity

    def landing(self, tile: Tile) -> Any:
        self._stacks[id(tile)] = stack = _Stack(tile)
        return self._sink.landing(stack)

    def take(self, tile: Tile, decoded: Decoded) -> None:
        stack = self._stacks.pop(id(tile), None)
        self._sink.take(stack or _Stack(tile), decoded)
