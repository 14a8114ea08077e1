"""One stored object, as the encoded chunks in it. Without sharding it is one chunk."""

from __future__ import annotations

import numpy as np

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.codecs.base import Bytes

Chunks = dict[int, Bytes | None]
"""Encoded chunks by their number within the object. None stands for an absent chunk."""


def split(meta: ArrayMeta, cell: tuple[int, ...], data: memoryview | None) -> Chunks:
    if data is None or meta.sharding is None:
        return {0: data}
    return dict(meta.sharding.split(data, meta.chunk_counts(cell)))


def assemble(meta: ArrayMeta, cell: tuple[int, ...], chunks: Chunks) -> list[Bytes]:
    """The object's parts. With no chunks, it reads as the fill value."""
    present = {n: piece for n in sorted(chunks) if (piece := chunks[n]) is not None}
    if meta.sharding is not None:
        return meta.sharding.assemble(present, meta.chunk_counts(cell))
    shape = [axis.size(n) for axis, n in zip(meta.shards, cell, strict=True)]
    return list(present.values()) or [meta.chain.encode(np.full(shape, meta.fill))]


def is_empty(chunks: Chunks) -> bool:
    return all(piece is None for piece in chunks.values())
