"""A tile's values once they are on the device, and how they become a source's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing.positions import as_array
from xr_backend.memory.cuda import device_dtype, fits_device, load_cupy
from xr_backend.read.cuda.place import Box, Rule, Walk, place, send
from xr_backend.read.plan import Tile

if TYPE_CHECKING:
    from xr_backend.read.source import Source


class Conversion:
    """From raw values to a source's: on the device, unless that takes more than the kernel does."""

    def __init__(self, source: Source) -> None:
        self._source, self.dtype = source, device_dtype(source.dtype)
        raw = source.array.meta.dtype
        self.on_device = not source.finish and fits_device(raw) and self._rule(raw) is not None
        self.uploaded = raw if self.on_device else self.dtype
        self._rules: dict[np.dtype, Rule] = {}
        self.blank: Rule | None = None  # for the values of absent chunks
        if source.array.options.missing_chunks == "nan" and source.has_nan:
            self.blank = Rule.filling(np.array(np.nan, self.dtype), masked=True)

    def on_host(self, values: NDArray[Any]) -> NDArray[Any]:
        """What is uploaded in place of these raw values."""
        if self.on_device:
            return values
        if unpack := self._source.unpack:
            values = unpack(values).astype(unpack.dtype, copy=False)
        else:
            values = values.astype(self._source.array.meta.dtype)  # a step may write to it
        for step in self._source.finish:
            values = np.asarray(step(values))
        return values

    def rule(self, uploaded: np.dtype) -> Rule:
        """What the kernel does with uploaded values, which may be in either byte order."""
        if uploaded not in self._rules:
            rule = self._rule(uploaded) if self.on_device else None
            self._rules[uploaded] = rule or Rule.copying(uploaded)
        return self._rules[uploaded]

    def _rule(self, raw: np.dtype) -> Rule | None:
        if (u := self._source.unpack) is None:
            return Rule.copying(raw) if device_dtype(raw) == self.dtype else None
        packed = u.packed.newbyteorder(raw.byteorder)
        return Rule.unpacking(packed, u.work, u.dtype, u.missing, u.scale, u.offset)


@dataclass(frozen=True)
class Values:
    """What is wanted of a tile. Valid only during the call that is given it."""

    tile: Tile
    conversion: Conversion
    box: Box
    dtype: np.dtype  # of what is in the box
    holes: NDArray[np.bool_] | None  # broadcastable to the tile's stack

    def put(self, flat: Any) -> None:
        """Unpack them into their places in a flat block."""
        self._place(Box.of(flat, self.tile.target))

    def unpacked(self) -> Any:
        """Them alone, unpacked, as a CuPy array with an axis for each of the tile's runs."""
        block = load_cupy().empty(wanted_shape(self.tile), self.conversion.dtype)
        self._place(Box.of(block))
        return block

    def _place(self, target: Box) -> None:
        place(self.box, target, self.conversion.rule(self.dtype))
        if self.holes is not None and (blank := self.conversion.blank):
            holes, tile = np.asarray(self.holes, order="C"), self.tile
            strides = np.broadcast_to(holes, (tile.count, *tile.chunk_shape)).strides
            mask = send(holes)
            place(stack_box(tile, mask.data.ptr, strides), target, blank)


Take = Callable[[Values], None]


def wanted_shape(tile: Tile) -> tuple[int, ...]:
    return tuple(map(len, tile.target))


def dense_strides(shape: Sequence[int], itemsize: int) -> list[int]:
    return [math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape))]


def dense_box(address: int, shape: Sequence[int], itemsize: int) -> Box:
    return Box(address, list(map(Walk, map(range, shape), dense_strides(shape, itemsize))))


def stack_box(tile: Tile, address: int, strides: Sequence[int]) -> Box:
    """The wanted values within the tile's stack, which has these strides."""
    walks = []
    chunk_strides = dense_strides([run.length for run in tile.runs], strides[0])
    for run, chunk_stride in zip(tile.runs, chunk_strides, strict=True):
        first, *others = (strides[1 + axis] for axis in run.axes)
        walk = Walk(run.inside[0], first, run.sizes[0], chunk_stride)
        if others:
            rest = sum(as_array(p) * n for p, n in zip(run.inside[1:], others, strict=True))
            walk = Walk(walk.offsets(as_array(walk.positions)) + rest, 1)
        walks.append(walk)
    return Box(address, walks)
