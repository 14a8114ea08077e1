"""Moving values between a tile's stack of chunks and their places in a block."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.codecs.base import Shape
from xr_backend.indexing import positions as pos
from xr_backend.read.host.transform import unpack
from xr_backend.read.plan import Tile
from xr_backend.read.transform import Transform
from xr_backend.runtime.scratch import Scratch

_SCRATCH = Scratch()
_SLAB_BYTES = 2**21  # of unpacked values, which stay in cache until they are placed


def lay_out(tile: Tile, stack: Any, into: Any, transform: Transform | None = None) -> None:
    """Copy the chunks to their places in `into`, which holds them side by side."""
    place(*_paired(tile, stack, into), transform)


def stack_up(tile: Tile, values: Any, stack: Any) -> None:
    """The inverse of `lay_out`."""
    _copy(*reversed(_paired(tile, stack, values)))


def _paired(tile: Tile, stack: Any, laid_out: Any) -> tuple[Any, Any]:
    """Both with the axes `(*layout, *chunk)`. Splitting axes always gives a view."""
    shape, split, order = _views(tile.layout, stack.shape[1:])
    return stack.reshape(shape), laid_out.reshape(split).transpose(order)


@lru_cache(maxsize=256)
def _views(layout: Shape, chunk: Shape) -> tuple[Shape, Shape, Shape]:
    split = tuple(length for pair in zip(layout, chunk, strict=True) for length in pair)
    return layout + chunk, split, (*range(0, len(split), 2), *range(1, len(split), 2))


def place(values: Any, into: Any, transform: Transform | None) -> None:
    """`into[...] = unpack(values, transform)`."""
    if transform is None or transform.work is None:
        return _copy(values, into)
    for slab in slabs(values.shape, _SLAB_BYTES // transform.work.itemsize):
        _copy(unpack(values[slab], transform), into[slab])


def slabs(shape: Shape, most: int) -> Iterator[tuple[Any, ...]]:
    """Keys that cut an array, in C order, into parts of at most so many values, or of one."""
    if math.prod(shape) <= (most := max(1, most)):
        return iter([(...,)])
    axis = next(n for n in range(len(shape)) if math.prod(shape[n + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    cuts = [slice(start, start + step) for start in range(0, shape[axis], step)]
    return product(*map(range, shape[:axis]), cuts)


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
