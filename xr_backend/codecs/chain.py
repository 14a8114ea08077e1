"""The codecs of a chunk, run over many chunks at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from xr_backend.codecs.base import (
    ArrayCodec,
    Bytes,
    BytesCodec,
    Codec,
    Serializer,
    Shape,
    Size,
    TooLong,
)
from xr_backend.codecs.plain import Plain, Transpose
from xr_backend.errors import CorruptDataError
from xr_backend.runtime.options import Limits


@dataclass(frozen=True)
class Chain:
    dtype: np.dtype  # of the decoded values
    filters: tuple[ArrayCodec, ...]
    serializer: Serializer
    compressors: tuple[BytesCodec, ...]  # and checksums, and the filters of v2
    limits: Limits

    @property
    def steps(self) -> tuple[Codec, ...]:
        """The codecs, in the order that they encode."""
        return (*self.filters, self.serializer, *self.compressors)

    @property
    def decompressors(self) -> tuple[BytesCodec, ...]:
        """The compressors that a read must undo."""
        return tuple(codec for codec in self.compressors if not codec.only_encodes)

    @property
    def in_place(self) -> bool:
        """Whether `decode` returns its scratch memory, in C order and native byte order."""
        plain = self.serializer
        return not self.filters and isinstance(plain, Plain) and plain.stored.isnative

    @property
    def is_strided(self) -> bool:
        """Whether a chunk, once decompressed, is just its values with the axes in some order."""
        moves = all(isinstance(codec, Transpose) or codec.only_encodes for codec in self.filters)
        return moves and isinstance(self.serializer, Plain)

    @property
    def stored_dtype(self) -> np.dtype:
        """If `is_strided`: the values' type, in the stored byte order."""
        return cast(Plain, self.serializer).stored

    def strides(self, shape: Shape) -> Shape:
        """If `is_strided`: those of a decompressed chunk, in items, along the array's own axes."""
        shape = self._shapes(shape)[-1]
        strides = tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
        for codec in reversed(self.filters):
            if isinstance(codec, Transpose):
                strides = codec.decoded_shape(strides)
        return strides

    def view(self, raw: NDArray[np.uint8], count: int, shape: Shape) -> NDArray[Any]:
        """If `is_strided`: the stack of chunks that were decompressed one after another."""
        shapes = self._shapes(shape)
        return self._unfilter(
            cast(Plain, self.serializer).view(raw, (count, *shapes.pop())), shapes
        )

    def encoded_size(self, shape: Shape) -> Size:
        return self._sizes(self._shapes(shape)[-1])[-1]

    def max_encoded_size(self, shape: Shape) -> int:
        """No sound chunk of this shape is stored in more bytes."""
        most = self.encoded_size(shape).most
        return max(most, self.limits.chunk_bytes) if self.serializer.dtype.hasobject else most

    def decode(
        self, pieces: Sequence[Bytes], shape: Shape, scratch: NDArray[np.uint8] | None = None
    ) -> NDArray[Any]:
        """The stack of decoded chunks, in any layout and byte order. It may lie in `scratch`.

        Where nested shards have absent chunks, it is a masked array that holds the fill value.
        """
        shapes = self._shapes(shape)
        try:
            values = self._deserialize(pieces, shapes.pop(), scratch)
        except TooLong as error:
            if self.dtype.hasobject:
                what = "The size so far of a chunk of strings"
                self.limits.check("string_bytes", error.size, what)
            raise CorruptDataError(*error.args) from None
        return self._unfilter(values, shapes)

    def encode(self, values: NDArray[Any]) -> Bytes:
        """One chunk's stored bytes, which may share memory with `values`."""
        for codec in self.filters:
            values = codec.encode(values)
        data = self.serializer.encode(values)
        for compressor in self.compressors:
            data = compressor.encode(data)
        return data

    def _shapes(self, shape: Shape) -> list[Shape]:
        """The shape that each filter, and then the serializer, is given to encode."""
        shapes = [shape]
        for codec in self.filters:
            shapes.append(codec.encoded_shape(shapes[-1]))
        return shapes

    def _sizes(self, shape: Shape) -> list[Size]:
        """The size that each compressor is given to encode, and then the stored size."""
        sizes = [self.serializer.encoded_size(shape)]
        for codec in self.compressors:
            sizes.append(codec.encoded_size(sizes[-1]))
        return sizes

    def _deserialize(
        self, pieces: Sequence[Bytes], shape: Shape, scratch: NDArray[np.uint8] | None
    ) -> NDArray[Any]:
        sizes, serializer = self._sizes(shape), self.serializer
        if not isinstance(serializer, Plain):
            chunks = [serializer.decode(self._undo(p, sizes, 0), shape) for p in pieces]
            if len(chunks) == 1:
                return chunks[0][np.newaxis]
            masked = any(map(np.ma.isMaskedArray, chunks))
            return np.ma.stack(chunks) if masked else np.stack(chunks)

        size = sizes[0].most
        if scratch is None or len(scratch) < size * len(pieces):
            scratch = np.empty(size * len(pieces), np.uint8)
        scratch = scratch[: size * len(pieces)]
        if len(self.compressors) > 1:
            pieces = [self._undo(piece, sizes, 1) for piece in pieces]
        (self.compressors[0] if self.compressors else _COPY).decode_all(pieces, scratch.data, size)
        return serializer.view(scratch, (len(pieces), *shape))

    def _unfilter(self, values: NDArray[Any], shapes: list[Shape]) -> NDArray[Any]:
        for codec in reversed(self.filters):
            values = codec.decode(values, shapes.pop())
        return values

    def _undo(self, data: Bytes, sizes: list[Size], first: int) -> Bytes:
        """Undo the compressors from the last down to number `first`."""
        for n in range(len(self.compressors) - 1, first - 1, -1):
            data = sizes[n].check(self.compressors[n].decode(data, sizes[n]))
        return data


class _Copy(BytesCodec):
    def decode(self, data: Bytes, size: Size) -> Bytes:
        return data

    def decode_into(self, data: Bytes, out: memoryview) -> None:
        if len(out) < 2**16:
            return super().decode_into(data, out)
        # NumPy releases the GIL while it copies, and a memoryview does not.
        np.frombuffer(out, np.uint8)[:] = np.frombuffer(Size(len(out)).check(data), np.uint8)


_COPY = _Copy()
