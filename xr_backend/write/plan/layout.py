"""Chunks and shards for an array that was given none. Pure arithmetic."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from xr_backend.errors import MetadataError
from xr_backend.indexing.grid import largest_divisor

Shape = tuple[int, ...]

CHUNK_BYTES = 2**20
SHARD_BYTES = 64 * 2**20
_FOLLOWED_BYTES = 8 * 2**20
_CHUNKS_IN_SHARD = 2**14  # so that an index has at most 256 KiB


def lengths(value: Any, what: str, shape: Shape | None = None) -> Shape:
    """A shape as a user gave it. Within an array's `shape`, -1 stands for a whole axis."""
    try:
        if not isinstance(value, Iterable):
            value = [value] * (1 if shape is None else len(shape))
        sizes = tuple(map(operator.index, value))
        if shape is not None:
            sizes = tuple(max(n, 1) if s == -1 else s for s, n in zip(sizes, shape, strict=True))
        if min(sizes, default=1) >= (shape is not None):
            return sizes
    except (TypeError, ValueError):
        pass
    wanted = "lengths" if shape is None else f"a positive length for each axis of {shape}"
    raise MetadataError(f"{what} must be {wanted}, not {value!r}.")


def choose(
    shape: Shape,
    itemsize: int,
    chunks: Shape | None,
    block: Shape,
    *,
    grow: bool = True,
    follow: bool = False,
    shard_bytes: int = SHARD_BYTES,
) -> tuple[Shape, Shape]:
    """Chunks, unless they are given, and shards, for values that arrive in blocks.

    Where it can be, a shard is a part of one block or, with `grow`, several whole ones. With
    `follow`, a block is the chunk, unless it is too large for one.
    """
    items = max(1, shard_bytes // itemsize)
    if chunks is None and follow and all(block):
        if math.prod(block) * itemsize <= min(_FOLLOWED_BYTES, shard_bytes):
            chunks = block
        elif math.prod(spanned := _spanned(shape, block)) * itemsize <= CHUNK_BYTES:
            # As for time series: what a block spans stays whole in each chunk.
            rest, part = (tuple(map(operator.floordiv, box, spanned)) for box in (shape, block))
            wide = itemsize * math.prod(spanned)
            found = choose(rest, wide, None, part, grow=grow, shard_bytes=shard_bytes)
            chunks, shards = (tuple(map(operator.mul, box, spanned)) for box in found)
            return chunks, shards
    if chunks is None:
        block = fit(shape, (1,) * len(shape), block, items, grow=grow)
        chunks = split(block, itemsize, [b < n for b, n in zip(block, shape, strict=True)])
        return chunks, tuple(c * -(-b // c) for b, c in zip(block, chunks, strict=True))
    items = min(items, _CHUNKS_IN_SHARD * math.prod(chunks))
    return chunks, fit(shape, chunks, block, items, grow=grow)


def _spanned(shape: Shape, block: Shape) -> Shape:
    return tuple(n if b >= n else 1 for n, b in zip(shape, block, strict=True))


def fit(shape: Shape, unit: Shape, block: Shape, items: int, *, grow: bool = True) -> Shape:
    """A box of whole units, near `block`, that holds at most `items` unless it is one unit.

    It shrinks along the first axes and grows along the last, as files are usually laid out.
    """
    whole = [max(1, -(-n // u)) for n, u in zip(shape, unit, strict=True)]
    counts = [
        most if b >= n else 1 if b % u else max(1, b // u)
        for most, n, u, b in zip(whole, shape, unit, block, strict=True)
    ]
    room = max(1, items // math.prod(unit))
    for axis, count in enumerate(counts):
        if (most := max(1, room * count // math.prod(counts))) < count:
            counts[axis] = (
                largest_divisor(count, most) if count < whole[axis] else _power_of_two(most)
            )
            grow = False
    for axis in reversed(range(len(counts))) if grow else ():
        times = max(1, room // math.prod(counts))
        reaches = counts[axis] * times >= whole[axis]
        counts[axis] = whole[axis] if reaches else counts[axis] * _power_of_two(times)
    return tuple(count * u for count, u in zip(counts, unit, strict=True))


def split(box: Shape, itemsize: int, exact: Sequence[bool]) -> Shape:
    """A chunk, by halving the box's longest side. On the `exact` axes it divides the box."""
    chunk = [max(1, n) for n in box]
    while math.prod(chunk) * itemsize > CHUNK_BYTES and max(chunk, default=1) > 1:
        axis = chunk.index(max(chunk))
        half = -(-chunk[axis] // 2)
        chunk[axis] = largest_divisor(box[axis], half) if exact[axis] else half
    return tuple(chunk)


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1
