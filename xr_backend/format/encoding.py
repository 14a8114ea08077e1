"""An array's chunks, shards and codecs as xarray's `.encoding` holds them."""

from __future__ import annotations

from typing import Any

from xr_backend.format import documents as d
from xr_backend.format.grid import Axis
from xr_backend.format.metadata import ArrayMeta


def describe(meta: ArrayMeta) -> d.Json:
    return {
        "chunks": tuple(map(_sizes, meta.chunks, meta.shape)),
        "shards": tuple(map(_sizes, meta.shards, meta.shape)) if meta.sharding else None,
    }


def _sizes(axis: Axis, length: int) -> Any:
    return axis.sizes[0] if axis.is_regular else tuple(map(axis.size, range(axis.count(length))))
