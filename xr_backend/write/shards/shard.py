"""One stored object, as the encoded chunks in it. Without sharding it is one chunk."""

from __future__ import annotations

import math

import numpy as np

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.codecs.base import Bytes

Chunks = dict[int, Bytes | None]
"""Encoded chunks by their number within the object. None stands for an absent chunk."""


def split(meta: ArrayMeta, cell: tuple[int, ...], data: memoryview | None) -> Chunks:
    if data is None or meta.sharding is None:
        return {0: data}
    table = meta.sharding.index_of(data, meta.chunk_counts(cell)).reshape(-1, 2).tolist()
    return {n: data[at : at + length] for n, (at, length) in enumerate(table) if at >= 0}


def assemble(meta: ArrayMeta, cell: tuple[int, ...], chunks: Chunks) -> list[Bytes]:
    """The object's parts. With no chunks, it reads as the fill value."""
    present = {n: piece for n in sorted(chunks) if (piece := chunks[n]) is not None}
    parts, counts = list(present.values()), meta.chunk_counts(cell)
    if (sharding := meta.sharding) is None:
        shape = [axis.size(n) for axis, n in zip(meta.shards, cell, strict=True)]
        return parts or [meta.chain.encode(np.full(shape, meta.fill))]
    sizes = np.array([len(part) for part in parts], np.int64)
    first = 0 if sharding.at_end else sharding.index_size(counts)
    table = np.full((math.prod(counts), 2), -1, np.int64)
    table[list(present)] = np.stack([first + sizes.cumsum() - sizes, sizes], axis=-1)
    index = sharding.encode_index(table.reshape(*counts, 2))
    return [*parts, index] if sharding.at_end else [index, *parts]


def is_empty(chunks: Chunks) -> bool:
    return all(piece is None for piece in chunks.values())
