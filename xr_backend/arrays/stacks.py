"""Moving values out of a tile's stack of decoded chunks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.arrays import positions as pos
from xr_backend.arrays.plan import Tile
from xr_backend.arrays.scratch import Scratch

_SCRATCH = Scratch()


def lay_out(tile: Tile, stack: Any, into: Any) -> None:
    """Copy the chunks to their places in `into`, which holds them side by side."""
    layout, shape = tile.layout, stack.shape[1:]
    order = [axis + half for axis in range(len(shape)) for half in (0, len(shape))]
    source = stack.reshape(layout + shape).transpose(order)
    _copy(source, into.reshape(source.shape))  # splitting axes always gives a view


def wanted_values(tile: Tile, stack: NDArray[Any]) -> NDArray[Any]:
    """The tile's part of the flat block, in memory that this thread's next call may reuse."""
    shape = tuple(n * size for n, size in zip(tile.layout, stack.shape[1:], strict=True))
    if not shape or tile.layout[0] == len(stack):
        values = stack.reshape(shape)
    else:
        lay_out(tile, stack, values := _SCRATCH.array(shape, stack.dtype))
    if len(tile.runs) == len(shape):
        return pos.take(values, [run.inside[0] for run in tile.runs])

    values = values.transpose([axis for run in tile.runs for axis in run.axes])
    for done, run in enumerate(tile.runs):
        values = values[(slice(None),) * done + _key(run.inside)]
    return values


def _key(inside: tuple[pos.Positions, ...]) -> tuple[Any, ...]:
    return (pos.as_index(inside[0]),) if len(inside) == 1 else tuple(map(pos.as_array, inside))


def _copy(source: Any, target: Any) -> None:
    """`target[...] = source`. NumPy pays for each row, so each is copied as one item."""
    if type(source) is np.ndarray and source.ndim > 1 and not source.dtype.hasobject:
        row = source.shape[-1] * source.itemsize
        packed = source.strides[-1] == target.strides[-1] == source.itemsize
        if packed and 0 < row < 2**31 and source.dtype == target.dtype:
            source, target = source.view(f"V{row}"), target.view(f"V{row}")
    target[...] = source
