"""Compressors of numbers whose libraries are optional: pcodec and zfp. They are only read."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from xr_backend.codecs.base import Bytes, BytesCodec, Size, as_bytes, corrupt, optional, undecodable

_ZFP_MAGIC = b"zfp\x05"
_ZFP_TYPES = ("int32", "int64", "float32", "float64")


@dataclass(frozen=True)
class Pcodec(BytesCodec):
    name = "pcodec"

    dtype: np.dtype

    def decode(self, data: Bytes, size: Size) -> Bytes:
        out = np.empty(size.most // self.dtype.itemsize, self.dtype)
        library = optional("pcodec", self.name).standalone
        try:
            progress = library.simple_decompress_into(bytes(data), out)
        except BaseException as error:  # a panic in Rust is no Exception
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            raise undecodable(self.name, error) from None
        if not progress.finished:
            size.require(size.most + 1)
        return as_bytes(out[: progress.n_processed])


@dataclass(frozen=True)
class Zfp(BytesCodec):
    """The library never checks where its input ends, so it is given all that it could read."""

    name = "zfpy"

    dtype: np.dtype

    def encoded_size(self, size: Size) -> Size:
        return Size(128 * size.most + 2**16, exact=False)  # thin chunks are padded to 4x4x4x4

    def decode(self, data: Bytes, size: Size) -> Bytes:
        padded = np.zeros(max(len(data), self._reach(data, size)), np.uint8)
        padded[: len(data)] = memoryview(data)
        library = optional("zfpy", self.name)
        try:
            values = as_bytes(library.decompress_numpy(padded))
            padded[len(data) :] = 255
            again = as_bytes(library.decompress_numpy(padded))
        except (RuntimeError, ValueError) as error:
            raise undecodable(self.name, error) from None
        if not np.array_equal(values, again):
            raise corrupt("A zfp chunk is cut short.")
        return values

    def _reach(self, data: Bytes, size: Size) -> int:
        """The most bytes that decoding could read, from a header that must fit the chunk."""
        if len(data) < 12 or data[:4] != _ZFP_MAGIC:
            raise corrupt("A chunk is not zfp data.")
        header = int.from_bytes(data[4:19], "little")
        if _ZFP_TYPES[header & 3] != self.dtype.name:
            raise corrupt(f"A zfp chunk holds {_ZFP_TYPES[header & 3]}, not {self.dtype}.")
        ndim = 1 + (header >> 2 & 3)
        width = 48 // ndim
        shape = [1 + (header >> 4 + width * axis) % 2**width for axis in range(ndim)]
        size.require(math.prod(shape) * self.dtype.itemsize)
        blocks, mode = math.prod(-(-length // 4) for length in shape), header >> 52 & 0xFFF
        fewest_bits = 1 + (mode if mode < 2048 else header >> 64 & 0x7FFF if mode == 0xFFF else 0)
        if blocks * fewest_bits > 8 * len(data):
            raise corrupt("A zfp chunk is cut short.")
        return 64 + blocks * max(fewest_bits, 96 + 66 * 4**ndim) // 8
