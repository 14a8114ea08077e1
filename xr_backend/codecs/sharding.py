"""A shard's index, and a whole shard as the serializer of a chunk."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.codecs.base import Bytes, Serializer, Shape, Size, corrupt
from xr_backend.codecs.chain import Chain

_ROOM_FOR_GAPS = 2**20


def holes_of(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Where decoded values are those of absent chunks. NumPy masks records field by field."""
    mask: Any = np.ma.getmaskarray(values)
    while mask.dtype.names:
        mask = mask[mask.dtype.names[0]]
    return mask[(..., *(0,) * (mask.ndim - values.ndim))]


@dataclass(frozen=True)
class Sharding:
    """`counts` is always the number of chunks along each axis of the shard."""

    index_chain: Chain
    at_end: bool

    def index_size(self, counts: Shape) -> int:
        return self.index_chain.encoded_size((*counts, 2)).most

    def decode_index(self, data: Bytes, counts: Shape, shard_size: int) -> NDArray[np.int64]:
        """Each chunk's offset and size, which lie within the shard; -1 and -1 if it is absent."""
        size = self.index_size(counts)
        if len(data) != size or shard_size < size:
            raise corrupt(f"The shard has {shard_size} bytes, but its index alone needs {size}.")
        words = self.index_chain.decode([data], (*counts, 2))[0]
        table = np.ascontiguousarray(words, np.uint64).view(np.int64)
        offsets, sizes = table.reshape(-1, 2).T
        start, stop = (0, shard_size - size) if self.at_end else (size, shard_size)
        sound = (offsets >= start) & (sizes >= 0) & (sizes <= stop - offsets)
        sound |= (offsets & sizes) == -1
        if not sound.all():
            number = int(sound.argmin())
            offset, length = table.reshape(-1, 2)[number].view(np.uint64).tolist()
            raise corrupt(
                f"The index puts chunk {number} at byte {offset} with {length} bytes, but the "
                f"shard's chunks lie between bytes {start} and {stop}."
            )
        return table

    def index_of(self, shard: Bytes, counts: Shape) -> NDArray[np.int64]:
        """As `decode_index`, from all of a shard."""
        size = self.index_size(counts)
        return self.decode_index(shard[-size:] if self.at_end else shard[:size], counts, len(shard))

    def encode_index(self, table: NDArray[np.int64]) -> Bytes:
        return self.index_chain.encode(np.asarray(table, np.int64).view(np.uint64))

    def split(self, shard: memoryview, counts: Shape) -> dict[int, memoryview]:
        """The encoded chunks that a whole shard holds, by their number, in order."""
        table = self.index_of(shard, counts).reshape(-1, 2).tolist()
        return {n: shard[at : at + length] for n, (at, length) in enumerate(table) if at >= 0}

    def assemble(self, chunks: Mapping[int, Bytes], counts: Shape) -> list[Bytes]:
        """The parts of a shard that holds these encoded chunks: the inverse of `split`."""
        parts = list(chunks.values())
        sizes = np.array([len(part) for part in parts], np.int64)
        first = 0 if self.at_end else self.index_size(counts)
        table = np.full((math.prod(counts), 2), -1, np.int64)
        table[list(chunks)] = np.stack([first + sizes.cumsum() - sizes, sizes], axis=-1)
        index = self.encode_index(table.reshape(*counts, 2))
        return [*parts, index] if self.at_end else [index, *parts]


@dataclass(frozen=True, eq=False)
class WholeShard(Serializer):
    """A shard that cannot be read in parts: it is inside another, or other codecs wrap it."""

    name = "sharding_indexed"

    dtype: np.dtype
    fill: NDArray[Any]
    chunk_shape: Shape
    chain: Chain
    sharding: Sharding

    def encoded_size(self, shape: Shape) -> Size:
        counts, chunk = self._counts(shape), self.chain.encoded_size(self.chunk_shape).most
        limits = self.chain.limits
        most = limits.string_bytes if self.dtype.hasobject else 2 * limits.chunk_bytes
        chunks = min(most, 2 * math.prod(counts) * chunk + _ROOM_FOR_GAPS)
        return Size(chunks + self.sharding.index_size(counts), exact=False)

    def decode(self, data: Bytes, shape: Shape) -> NDArray[Any]:
        counts = self._counts(shape)
        present = self.sharding.split(memoryview(data), counts)
        numbers, pieces = list(present), list(present.values())
        chunks = self.chain.decode(pieces, self.chunk_shape) if pieces else self.fill
        if len(present) == math.prod(counts) and not np.ma.isMaskedArray(chunks):
            return self._join(chunks, shape)
        stack = np.full((math.prod(counts), *self.chunk_shape), self.fill, self.dtype)
        holes = np.ones(stack.shape, bool)
        stack[numbers] = np.ma.getdata(chunks)
        holes[numbers] = holes_of(chunks)
        return np.ma.MaskedArray(self._join(stack, shape), self._join(holes, shape))

    def encode(self, values: NDArray[Any]) -> Bytes:
        counts = self._counts(values.shape)
        pieces = []
        for cell in np.ndindex(counts):
            box: Any = [
                slice(c * n, c * n + n) for c, n in zip(cell, self.chunk_shape, strict=True)
            ]
            pieces.append(self.chain.encode(values[(*box, ...)]))
        return b"".join(self.sharding.assemble(dict(enumerate(pieces)), counts))

    def _counts(self, shape: Shape) -> Shape:
        return tuple(n // chunk for n, chunk in zip(shape, self.chunk_shape, strict=True))

    def _join(self, stack: NDArray[Any], shape: Shape) -> NDArray[Any]:
        """The stacked chunks, side by side."""
        axes = [axis for n in range(len(shape)) for axis in (n, len(shape) + n)]
        return stack.reshape(self._counts(shape) + self.chunk_shape).transpose(axes).reshape(shape)
