"""Moving values into a tile's stack of chunks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.indexing import positions as pos
from xr_backend.read.host import stacks
from xr_backend.read.plan import Tile
from xr_backend.runtime.scratch import Scratch

_LAID_OUT, _STACK = Scratch(), Scratch()


def covered(meta: ArrayMeta, tile: Tile, *, in_bounds: bool = False) -> NDArray[np.bool_]:
    """For each of the tile's chunks, whether a write replaces all of it, or all `in_bounds`."""
    result = np.ones((), bool)
    for run in tile.runs:
        along = np.full(run.length, run.is_whole)
        if len(run.axes) == 1 and not run.is_whole:
            (axis,), (size,) = run.axes, run.sizes
            starts = meta.shards[axis].start(run.cell[0]) + pos.as_array(run.chunks[0]) * size
            below = pos.count_below(pos.distinct(run.inside[0]), np.arange(run.length + 1) * size)
            lengths = np.minimum(size, meta.shape[axis] - starts) if in_bounds else size
            along = np.diff(below) == lengths
        if not along.any():
            return np.zeros(tile.count, bool)
        result = np.logical_and.outer(result, along)
    return result.reshape(-1)


def overlay(tile: Tile, old: NDArray[Any], values: NDArray[Any], dtype: np.dtype) -> NDArray[Any]:
    """The stack `old` laid out side by side, with the tile's part of the flat block put over it."""
    shape = tuple(n * size for n, size in zip(tile.layout, tile.chunk_shape, strict=True))
    stacks.lay_out(tile, old, result := _LAID_OUT.array(shape, dtype))
    if len(tile.runs) == len(shape):
        pos.put(result, [run.inside[0] for run in tile.runs], values)
        return result
    index: dict[int, NDArray[np.intp]] = {}
    for n, run in enumerate(tile.runs):
        spread = (-1, *(1 for _ in tile.runs[n + 1 :]))
        for axis, inside in zip(run.axes, run.inside, strict=True):
            index[axis] = pos.as_array(inside).reshape(spread)
    result[tuple(index[axis] for axis in range(len(shape)))] = values
    return result


def stack(tile: Tile, values: NDArray[Any]) -> NDArray[Any]:
    """The stack of chunks that lie side by side in `values`, valid until this thread's next."""
    layout, shape = tile.layout, tile.chunk_shape
    if layout[:1] == (tile.count,) and values.flags.c_contiguous:
        return values.reshape(tile.count, *shape)
    stacks.stack_up(tile, values, result := _STACK.array((tile.count, *shape), values.dtype))
    return result


def all_fill(chunks: NDArray[Any], fill: NDArray[Any]) -> list[bool]:
    """For each chunk, whether it has nothing but the fill value's bits: -0.0 is not 0.0."""
    if not fill.dtype.hasobject:
        bits = f"{'u' if fill.itemsize in (1, 2, 4, 8) else 'V'}{fill.itemsize}"
        chunks, fill = chunks.view(bits), fill.view(bits)
    return (chunks == fill).reshape(len(chunks), -1).all(axis=1).tolist()
