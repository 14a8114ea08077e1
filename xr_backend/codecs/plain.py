"""The codecs that only lay values out: bytes, transpose, and NetCDF-3's records."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.codecs import dtypes
from xr_backend.codecs.base import (
    ArrayCodec,
    Bytes,
    Configuration,
    Serializer,
    Shape,
    Size,
    as_bytes,
    corrupt,
)

_NARROW = dtypes.NARROW_INTEGERS | dtypes.NARROW_FLOATS


@dataclass(frozen=True)
class Plain(Serializer):
    """Values side by side in C order."""

    name = "bytes"

    dtype: np.dtype
    stored: np.dtype  # the same, in the stored byte order

    def configuration(self) -> Configuration:
        endian = "little" if self.stored == dtypes.in_order(self.dtype, "<") else "big"
        return {"endian": endian} if dtypes.has_byte_order(self.dtype) else {}

    def encoded_size(self, shape: Shape) -> Size:
        return Size(math.prod(shape) * self.dtype.itemsize)

    def decode(self, data: Bytes, shape: Shape) -> NDArray[Any]:
        return self.view(np.array(memoryview(self.encoded_size(shape).check(data))), shape)

    def view(self, raw: NDArray[np.uint8], shape: Shape) -> NDArray[Any]:
        """Decoded bytes as values. Bits that are no part of a value are cleared in place."""
        kind = self.dtype.kind
        if kind == "b":
            np.minimum(raw, 1, out=raw)
        elif self.dtype.isbuiltin == 2:  # a type of ml_dtypes, not all of which can be swapped
            if bits := _NARROW.get(self.dtype.name):
                raw &= 2**bits - 1
            if not self.stored.isnative:
                raw.view(f"u{self.dtype.itemsize}").byteswap(inplace=True)
            return raw.view(self.dtype).reshape(shape)
        values = raw.view(self.stored)
        if kind in "UV":
            _check_characters(values)
        return values.reshape(shape)

    def encode(self, values: NDArray[Any]) -> Bytes:
        if self.dtype.isbuiltin == 2 and not self.stored.isnative:
            return as_bytes(
                np.asarray(values, self.dtype).view(f"u{self.dtype.itemsize}").byteswap()
            )
        return as_bytes(np.asarray(values, self.stored, order="C"))


def _check_characters(values: NDArray[Any]) -> None:
    """NumPy makes broken Python strings of numbers that are not in Unicode."""
    for name in values.dtype.names or ():
        _check_characters(values[name])
    if values.dtype.kind == "U":
        points = np.ascontiguousarray(values).view(f"{values.dtype.byteorder}u4")
        if points.max(initial=0) > 0x10FFFF:
            raise corrupt("A string holds a number that is not a character.")


@dataclass(frozen=True)
class Transpose(ArrayCodec):
    """Stored axis `i` is the array's axis `order[i]`."""

    name = "transpose"

    order: tuple[int, ...]

    def configuration(self) -> Configuration:
        return {"order": list(self.order)}

    def encoded_shape(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.order)

    def decoded_shape(self, shape: Shape) -> Shape:
        return tuple(shape[self.order.index(axis)] for axis in range(len(shape)))

    def decode(self, stack: NDArray[Any], shape: Shape) -> NDArray[Any]:
        return stack.transpose(0, *self.decoded_shape(tuple(range(1, stack.ndim))))

    def encode(self, values: NDArray[Any]) -> NDArray[Any]:
        return values.transpose(self.order)


@dataclass(frozen=True)
class Interleaved(Serializer):
    """Each step of the first axis starts a record, the rest of which is not the array's."""

    name = "records"

    dtype: np.dtype
    stored: np.dtype
    record: int  # in bytes

    def configuration(self) -> Configuration:
        return {"bytes": self.record}

    def encoded_size(self, shape: Shape) -> Size:
        return Size(shape[0] * self.record)

    def decode(self, data: Bytes, shape: Shape) -> NDArray[Any]:
        records = np.frombuffer(self.encoded_size(shape).check(data), np.uint8).reshape(
            shape[0], -1
        )
        own = records[:, : math.prod(shape[1:]) * self.dtype.itemsize]
        return own.view(self.stored).astype(self.dtype).reshape(shape)
