"""What in an array's layout will make it slow to read, and what to do about that."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dask.utils import format_bytes

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.catalog.netcdf.metadata import FileMeta
from xr_backend.codecs.sharding import WholeShard
from xr_backend.indexing.grid import Axis

_KIB, _MIB = 2**10, 2**20
_MANY = 1000
_SLOW_CODECS = ("gzip", "zlib", "bz2", "lzma")


def _count(grid: tuple[Axis, ...], shape: tuple[int, ...]) -> int:
    """How many cells of the grid an array of this shape has."""
    return math.prod(map(Axis.count, grid, shape))


def advice(name: str, meta: ArrayMeta) -> Iterator[str]:
    """Nothing is said of an array so small that its layout does not matter."""
    nbytes = math.prod(meta.shape) * meta.dtype.itemsize
    chunks, objects = _count(meta.chunks, meta.shape), math.prod(meta.grid_shape)
    if isinstance(meta, FileMeta):
        objects = 1
        if meta.layout.by_library and nbytes >= 100 * _MIB:
            yield "Only HDF5 can decode it, on one core. Store it as Zarr (xr-backend convert)."
        if meta.layout.by_library or not meta.is_chunked:
            return
    if not nbytes:
        return
    if meta.dims == (name,) and objects >= 100:
        yield (
            f"This coordinate lies in {objects:,} objects, and every open reads them all. "
            "Store it as one chunk."
        )
        return
    if chunks >= _MANY and nbytes / chunks < 32 * _KIB:
        yield (
            f"Its {chunks:,} chunks hold {format_bytes(nbytes // chunks)} each, so handling them "
            "takes much of a read's time. Store chunks of 100 KiB to 4 MiB (xr-backend convert "
            "--chunks)."
        )
    if nbytes / chunks > 64 * _MIB:
        yield (
            f"A chunk holds {format_bytes(nbytes // chunks)}, and only one core can decode "
            "it. Store chunks of 100 KiB to 4 MiB (xr-backend convert --chunks)."
        )
    if objects >= _MANY and nbytes / objects < 4 * _MIB:
        yield (
            f"It lies in {objects:,} objects of {format_bytes(nbytes // objects)}, and each costs "
            "a request and a Dask task. Store larger shards (xr-backend convert --shards)."
        )
    if isinstance(meta.chain.serializer, WholeShard):
        yield (
            "Its shards are nested, or wrapped in other codecs, so they are decoded whole. "
            "Store plain shards (xr-backend convert)."
        )
    if nbytes < 100 * _MIB:
        return
    if slow := [codec.name for codec in meta.chain.compressors if codec.name in _SLOW_CODECS]:
        yield f"{slow[0]} is slow to decode. Store it with zstd or Blosc (xr-backend convert)."
    if len(meta.shape) > 2 and chunks >= 100 and _count(meta.chunks[-2:], meta.shape[-2:]) == 1:
        yield (
            "Each chunk holds whole maps, so a point or a small region needs every chunk. If you "
            "read those, cut the last two dimensions (xr-backend convert --chunks)."
        )
