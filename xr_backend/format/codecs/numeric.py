"""Codecs that change each number on its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.format.codecs.base import ArrayCodec, Bytes, BytesCodec, Shape, Size


@dataclass(frozen=True)
class BitRound(ArrayCodec):
    """Rounds floats to `keepbits` bits of mantissa, ties to even. Decoding has nothing to do."""

    name = "bitround"

    keepbits: int

    def decode(self, stack: NDArray[Any], shape: Shape) -> NDArray[Any]:
        return stack

    def encode(self, values: NDArray[Any]) -> NDArray[Any]:
        if values.dtype.kind != "f" or values.dtype.isbuiltin == 2:
            raise self._read_only()
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        if (dropped := np.finfo(values.dtype).nmant - self.keepbits) <= 0:
            return values
        bits = values.reshape(-1).view(f"u{values.itemsize}")
        rounded = (bits + (bits >> dropped & 1) + (2 ** (dropped - 1) - 1)) >> dropped << dropped
        return np.where(np.isnan(values), values, rounded.view(values.dtype).reshape(values.shape))


@dataclass(frozen=True)
class BitRoundBytes(BytesCodec):
    """The same, as a v2 filter."""

    name = "bitround"

    keepbits: int
    stored: np.dtype

    def encoded_size(self, size: Size) -> Size:
        return size

    def decode(self, data: Bytes, size: Size) -> Bytes:
        return data

    def encode(self, data: Bytes) -> Bytes:
        rounded = BitRound(self.keepbits).encode(np.frombuffer(data, self.stored))
        return rounded.astype(self.stored, copy=False).tobytes()
