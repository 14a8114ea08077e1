"""What an array's metadata says, whichever format said it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.zarr import documents as d
from xr_backend.catalog.zarr.attributes import Dims
from xr_backend.codecs.chain import Chain
from xr_backend.codecs.sharding import Sharding
from xr_backend.indexing.grid import Axis
from xr_backend.runtime.options import Limits


@dataclass(frozen=True, eq=False)
class ArrayMeta:
    zarr_format: int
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
    attrs: d.Json
    maybe_nested: bool = False  # v2 that names no separator: old stores have "0/0" for "0.0"

    @property
    def dtype(self) -> np.dtype:
        """In native byte order."""
        return self.fill.dtype

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """How many stored objects lie along each axis."""
        return tuple(map(Axis.count, self.shards, self.shape))

    @property
    def fill_value(self) -> Any:
        """The fill value as a scalar, or None if the metadata gives none."""
        frozen = np.broadcast_to(self.fill, ())  # a structured scalar is a view of its array
        return frozen[()] if self.has_fill_value else None

    @property
    def fill_is_mask(self) -> bool:
        """Whether xarray takes the fill value to mean "missing", unless told otherwise."""
        return self.zarr_format == 2 and self.dtype.type is not np.void  # records have no NaN

    @property
    def encoding(self) -> d.Json:
        """What xarray's `.encoding` says of chunks, shards and codecs."""
        from xr_backend.catalog.zarr.encoding import describe

        return describe(self)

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


def parse_shape(document: d.Json, limits: Limits) -> tuple[int, ...]:
    shape = d.integers(d.required(document, "shape"), "shape")
    limits.check("dimensions", len(shape), "The number of dimensions")
    return shape


def parse_chunk_shape(value: Any, shape: tuple[int, ...], what: str) -> tuple[int, ...]:
    """An axis of length 0 has no chunks, so writers may give them the length 0 too."""
    sizes = d.integers(value, what)
    if len(sizes) != len(shape) or any(n and not c for c, n in zip(sizes, shape, strict=True)):
        raise d.malformed(what, f"a list of {len(shape)} positive integers", value)
    return tuple(size or 1 for size in sizes)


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
