"""The sizes of Dask blocks: at open, and after a selection."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import dask.config
import numpy as np
from dask.array.core import Array
from dask.utils import parse_bytes

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.compat.dask_arrays import sliced_sizes
from xr_backend.indexing import positions as pos
from xr_backend.indexing.grid import Axis, largest_divisor

Chunks: TypeAlias = tuple[tuple[int, ...], ...]

MOST_HELD = 4  # blocks' worth of reads that one task may need at once
BATCH_BYTES = 2**24  # enough work for a task, that the scheduler's share is small
DEVICE_BATCH_BYTES = 2**26  # likewise for nvCOMP, which needs hundreds of streams in a call
_parse_bytes = lru_cache(maxsize=8)(parse_bytes)


def block_limit() -> int:
    """The bytes that a block should not pass."""
    return _parse_bytes(dask.config.get("array.chunk-size"))


def preferred_blocks(meta: ArrayMeta, itemsize: int) -> tuple[int | tuple[int, ...], ...]:
    """A block for each shard, split evenly on chunk edges while it passes `array.chunk-size`."""
    sizes = [max(axis.sizes) for axis in meta.blocks]
    limit = block_limit()
    for n, (shards, chunks) in enumerate(zip(meta.blocks, meta.chunks, strict=True)):
        nbytes = itemsize * math.prod(map(min, sizes, meta.shape))
        if nbytes <= limit:
            break
        if shards.is_regular and chunks.is_regular:
            chunk = chunks.sizes[0]
            most = max(1, limit * min(sizes[n], meta.shape[n]) // nbytes // chunk)
            only_shard = sizes[n] >= meta.shape[n]
            sizes[n] = chunk * (most if only_shard else largest_divisor(sizes[n] // chunk, most))
    return tuple(
        size if axis.is_regular else _sizes(axis, length)
        for size, axis, length in zip(sizes, meta.blocks, meta.shape, strict=True)
    )


def _sizes(axis: Axis, length: int) -> tuple[int, ...]:
    starts = [*map(axis.start, range(axis.count(length))), length]
    return tuple(np.diff(starts).tolist()) or (0,)


class _Sizes:
    """What is known of the blocks along an axis. The variables of a dataset share one tuple of
    them, which may be too long even to hash for each."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        self.sizes = sizes

    def __hash__(self) -> int:
        return id(self.sizes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Sizes) and other.sizes is self.sizes


@lru_cache(maxsize=64)
def _summary(given: _Sizes) -> tuple[Axis, int, bool]:
    return Axis.from_sizes(given.sizes), sum(given.sizes), all(given.sizes)


def axis_of(sizes: tuple[int, ...]) -> Axis:
    return _summary(_Sizes(sizes))[0]


def length_of(sizes: tuple[int, ...]) -> int:
    return _summary(_Sizes(sizes))[1]


def none_empty(sizes: tuple[int, ...]) -> bool:
    return _summary(_Sizes(sizes))[2]


def spelled(chunks: Chunks) -> str:
    """A short text that is the same only for the same chunks of one shape."""
    return repr([axis_of(sizes) if none_empty(sizes) else sizes for sizes in chunks])


def snap(sizes: tuple[int, ...], chunks: Axis) -> Axis:
    """Cells of about these sizes, with each edge moved down to the edge of a stored chunk."""
    cells = axis_of(sizes)
    all_but_last = cells.sizes[: -1 if cells.first_cells[-1] == len(sizes) - 1 else None]
    if chunks.is_regular and not any(size % chunks.sizes[0] for size in all_but_last):
        return cells
    edges = np.cumsum(sizes)
    inner = np.unique(chunks.cells_of(edges[edges < edges[-1]])).tolist()
    return Axis.from_sizes(np.diff([0, *map(chunks.start, inner), edges[-1]]).tolist())


def are_cells(sizes: tuple[int, ...], cells: Axis) -> bool:
    """Whether blocks of these sizes are exactly the cells."""
    return none_empty(sizes) and cells == axis_of(sizes)


def merged_sizes(sizes: tuple[int, ...], most: int) -> tuple[int, ...]:
    """With up to so many blocks as one, and about as many in each."""
    if most < 2:
        return sizes
    count = -(-len(sizes) // most)
    return tuple(np.add.reduceat(sizes, np.arange(count) * len(sizes) // count).tolist())


def outer_chunks(chunks: Chunks, items: Sequence[Any]) -> Chunks:
    """The chunks that plain Dask gives after indexing with a resolved key."""
    axes = iter(chunks)
    result: list[tuple[int, ...]] = []
    for item in items:
        if item is None:
            result.append((1,))
        elif isinstance(item, int):
            next(axes)
        elif item is not ...:
            result.append(sizes_along(next(axes), item))
    return tuple(result)


def point_chunks(chunks: Chunks, items: Sequence[Any]) -> Chunks:
    """As `outer_chunks`, for `vindex`."""
    pairs = list(zip(chunks, (item for item in items if item is not ...), strict=True))
    pointed, arrays = zip(*(pair for pair in pairs if isinstance(pair[1], np.ndarray)), strict=True)
    rest = (sizes_along(sizes, item) for sizes, item in pairs if isinstance(item, range))
    return (*_stand_in(pointed).vindex[arrays].chunks, *rest)


def sizes_along(sizes: tuple[int, ...], positions: pos.Positions) -> tuple[int, ...]:
    if not len(positions):
        return (0,)
    if none_empty(sizes) and pos.is_all(positions, length_of(sizes)):
        return sizes
    key = pos.as_index(positions)
    return (
        sliced_sizes(sizes, key) if isinstance(key, slice) else _stand_in((sizes,))[key].chunks[0]
    )


def _stand_in(chunks: Chunks) -> Array:
    return Array({}, "stand-in", chunks, dtype=np.uint8)
