"""The filters of numcodecs. In v2 they work on bytes; in v3 all but shuffle work on arrays."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.codecs import dtypes
from xr_backend.codecs.base import (
    ArrayCodec,
    Bytes,
    BytesCodec,
    Configuration,
    Shape,
    Size,
    as_bytes,
    corrupt,
)

CLASSES = {
    "astype": "AsType",
    "categorize": "Categorize",
    "delta": "Delta",
    "fixedscaleoffset": "FixedScaleOffset",
    "quantize": "Quantize",
}
_STRIP = 2**18


def _transposed(data: Bytes, rows: int, columns: int) -> Bytes:
    """Bytes past the last whole item stay where they are, as in HDF5."""
    given, whole = np.frombuffer(data, np.uint8), rows * columns
    out = np.empty_like(given)
    source, target = given[:whole].reshape(rows, columns), out[:whole].reshape(columns, rows)
    if rows <= 16:  # NumPy is slow when its inner loop is short
        for row in range(rows):
            target[:, row] = source[row]
    else:
        target[...] = source.T
    out[whole:] = given[whole:]
    return out.data


def unshuffle(data: Bytes, itemsize: int) -> Bytes:
    return _transposed(data, itemsize, len(data) // itemsize)


@dataclass(frozen=True)
class Shuffle(BytesCodec):
    name = "shuffle"

    elementsize: int

    def configuration(self) -> Configuration:
        return {"elementsize": self.elementsize}

    def encoded_size(self, size: Size) -> Size:
        return size

    def decode(self, data: Bytes, size: Size) -> Bytes:
        return unshuffle(data, self.elementsize)

    def encode(self, data: Bytes) -> Bytes:
        return _transposed(data, len(data) // self.elementsize, self.elementsize)


@lru_cache(64)
def _numcodec(name: str, config: str) -> Any:
    import numcodecs

    return getattr(numcodecs, CLASSES[name])(**json.loads(config))


@dataclass(frozen=True)
class Recode(BytesCodec):
    """A filter that makes one value of type `stored` from each of type `dtype`."""

    name: str
    config: str  # as JSON
    dtype: np.dtype
    stored: np.dtype

    def configuration(self) -> Configuration | None:
        return None if self.name == "categorize" else json.loads(self.config)

    def encoded_size(self, size: Size) -> Size:
        return Size(size.most // self.dtype.itemsize * self.stored.itemsize, size.exact)

    def decode(self, data: Bytes, size: Size) -> Bytes:
        count, rest = divmod(len(data), self.stored.itemsize)
        if rest:
            raise corrupt(f"A chunk ends within one of the {self.name} filter's values.")
        size.require(count * self.dtype.itemsize)
        return self._run(_numcodec(self.name, self.config).decode, data, self.stored)

    def decode_into(self, data: Bytes, out: memoryview) -> None:
        """In strips, if values are independent, so that numcodecs' temporaries stay in cache."""
        count = len(out) // self.dtype.itemsize
        independent = self.name != "delta" and {self.dtype.kind, self.stored.kind} <= {*"iuf"}
        if not independent or len(data) != count * self.stored.itemsize:
            return super().decode_into(data, out)
        decode = _numcodec(self.name, self.config).decode
        stored, room = np.frombuffer(data, self.stored), np.frombuffer(out, self.dtype)
        with np.errstate(all="ignore"):
            for start in range(0, count, _STRIP):
                room[start : start + _STRIP] = decode(stored[start : start + _STRIP])

    def encode(self, data: Bytes) -> Bytes:
        return self._run(_numcodec(self.name, self.config).encode, data, self.dtype)

    @staticmethod
    def _run(function: Any, data: Bytes, dtype: np.dtype) -> Bytes:
        with np.errstate(all="ignore"):
            return as_bytes(function(np.frombuffer(data, dtype))) if len(data) else data


@dataclass(frozen=True)
class PackBits(BytesCodec):
    """numcodecs' format: the number of padding bits, and then eight booleans to a byte."""

    name = "packbits"
    dtype = np.dtype(bool)
    stored = np.dtype(np.uint8)

    def configuration(self) -> Configuration:
        return {}

    def encoded_size(self, size: Size) -> Size:
        return Size(1 + -(-size.most // 8), size.exact)

    def decode(self, data: Bytes, size: Size) -> Bytes:
        if not len(data) or data[0] > min(7, 8 * (len(data) - 1)):
            raise corrupt("A chunk of packed bits does not start with its padding.")
        size.require(count := 8 * (len(data) - 1) - data[0])
        return np.unpackbits(np.frombuffer(data, np.uint8)[1:], count=count).data

    def encode(self, data: Bytes) -> Bytes:
        return bytes([-len(data) % 8]) + np.packbits(np.frombuffer(data, np.uint8)).tobytes()


@dataclass(frozen=True)
class Base64(BytesCodec):
    name = "base64"

    def encoded_size(self, size: Size) -> Size:
        return Size(4 * -(-size.most // 3), size.exact)

    def decode(self, data: Bytes, size: Size) -> Bytes:
        import binascii

        try:
            return binascii.a2b_base64(data, strict_mode=True)
        except binascii.Error:
            raise corrupt("A chunk is not valid base64.") from None


@dataclass(frozen=True)
class OnArrays(ArrayCodec):
    """A v2 filter among the array codecs of v3."""

    filter: Recode | PackBits
    dtype: np.dtype

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.filter.name

    def configuration(self) -> Configuration | None:
        return self.filter.configuration()

    def encoded_shape(self, shape: Shape) -> Shape:
        if isinstance(self.filter, PackBits):
            return (self.filter.encoded_size(Size(math.prod(shape))).most,)
        return shape

    def encoded_fill(self, fill: NDArray[Any]) -> NDArray[Any]:
        """zarr-python passes the same number on, without encoding it."""
        with np.errstate(all="ignore"):
            return fill.astype(dtypes.native(self.filter.stored))

    def decode(self, stack: NDArray[Any], shape: Shape) -> NDArray[Any]:
        stored = np.asarray(np.ma.getdata(stack), self.filter.stored)
        out = np.empty((len(stack), *shape), self.dtype)
        pieces = [as_bytes(chunk) for chunk in stored]
        self.filter.decode_all(pieces, as_bytes(out), out.nbytes // len(out))
        return out

    def encode(self, values: NDArray[Any]) -> NDArray[Any]:
        data = self.filter.encode(as_bytes(np.asarray(values, self.dtype)))
        return np.frombuffer(data, self.filter.stored).reshape(self.encoded_shape(values.shape))
