"""What an array's metadata says, whichever format said it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.codecs.chain import Chain
from xr_backend.codecs.sharding import Sharding
from xr_backend.indexing.grid import Axis
from xr_backend.runtime.options import Limits

Dims = tuple[str | None, ...] | None


@dataclass(frozen=True, eq=False)
class ArrayMeta:
    """A format subclasses it for what only that format has."""

    shape: tuple[int, ...]
    fill: NDArray[Any]  # 0-d: what absent chunks read as
    has_fill_value: bool
    shards: tuple[Axis, ...]  # the grid of stored objects
    chunks: tuple[Axis, ...]  # equal to `shards` if there is no `sharding`
    sharding: Sharding | None
    chain: Chain  # of one chunk
    key_prefix: tuple[str, ...]
    separator: str
    dims: Dims
    attrs: dict[str, Any]
    maybe_nested: bool = False  # v2 that names no separator: old stores have "0/0" for "0.0"

    in_one_object = False
    """Whether all chunks are in one file, so that a plan takes the array for one shard."""

    @property
    def dtype(self) -> np.dtype:
        """In native byte order."""
        return self.fill.dtype

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """How many stored objects lie along each axis."""
        return tuple(map(Axis.count, self.shards, self.shape))

    @property
    def blocks(self) -> tuple[Axis, ...]:
        """The grid that Dask's blocks follow unless they are too large."""
        return self.shards

    @property
    def fill_value(self) -> Any:
        """The fill value as a scalar, or None if the metadata gives none."""
        frozen = np.broadcast_to(self.fill, ())  # a structured scalar is a view of its array
        return frozen[()] if self.has_fill_value else None

    @property
    def fill_is_mask(self) -> bool:
        """Whether xarray takes the fill value to mean "missing", unless told otherwise."""
        return False

    @property
    def fill_is_encoding(self) -> bool:
        """Whether xarray's `.encoding` holds the fill value, where that is no mask."""
        return False

    @property
    def encoding(self) -> dict[str, Any]:
        """What xarray's `.encoding` says of how the array is stored."""
        lengths = partial(_lengths, limits=self.chain.limits)
        return {
            "chunks": tuple(map(lengths, self.chunks, self.shape)),
            "shards": tuple(map(lengths, self.shards, self.shape)) if self.sharding else None,
        }

    def chunk_counts(self, cell: tuple[int, ...]) -> tuple[int, ...]:
        """How many chunks a stored object holds along each axis."""
        if self.sharding is None:
            return (1,) * len(cell)
        axes = zip(self.shards, cell, self.chunks, strict=True)
        return tuple(shards.size(n) // chunks.sizes[0] for shards, n, chunks in axes)

    def extent(self, cell: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the part of a stored object that lies within the array."""
        axes = zip(self.shards, cell, self.shape, strict=True)
        return tuple(min(shards.size(n), length - shards.start(n)) for shards, n, length in axes)

    def chunks_in_bounds(self, cell: tuple[int, ...]) -> int:
        if self.sharding is None:
            return 1
        axes = zip(self.chunks, self.extent(cell), strict=True)
        return math.prod(chunks.count(length) for chunks, length in axes)

    def key(self, cell: tuple[int, ...]) -> str:
        """The key of a stored object, relative to the array."""
        return self.separator.join((*self.key_prefix, *map(str, cell))) or "0"

    def other_key(self, cell: tuple[int, ...]) -> str | None:
        """Where to look before taking a chunk to be absent, if it could be stored elsewhere."""
        return "/".join(map(str, cell)) if self.maybe_nested else None


def check_objects(meta: ArrayMeta, limits: Limits, *, each_axis: bool = True) -> None:
    """For work that goes through a whole array. A few values can be read from one of any size."""
    if not each_axis:
        limits.check("objects", math.prod(meta.grid_shape), "The number of stored objects")
    elif max(meta.shape, default=0) > limits.objects:
        longest = max(meta.grid_shape)
        limits.check("objects", longest, "The number of stored objects along one axis")


def check_item_size(dtype: np.dtype, limits: Limits) -> None:
    limits.check("string_bytes", dtype.itemsize, "The size of one value")


def check_chunk_size(shape: tuple[int, ...], dtype: np.dtype, limits: Limits) -> None:
    limits.check("chunk_bytes", math.prod(shape) * dtype.itemsize, "The size of a decoded chunk")


def _lengths(axis: Axis, length: int, limits: Limits) -> int | tuple[int, ...]:
    """The one length of an axis's chunks or, if they differ, each of them."""
    if axis.is_regular or not length:
        return axis.sizes[0]
    count = axis.count(length)
    limits.check("index_bytes", 16 * count, "The size of a list of chunk lengths")
    bounds = pairwise(min(n, count) for n in (*axis.first_cells, count))
    runs = zip(axis.sizes, bounds, strict=True)
    cut = [size for size, (first, stop) in runs for size in [size] * (stop - first)]
    return (*cut[: count - 1], length - axis.start(count - 1))
