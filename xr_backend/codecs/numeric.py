"""Codecs that change each number on its own."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.codecs.base import (
    ArrayCodec,
    Bytes,
    BytesCodec,
    Configuration,
    Shape,
    Size,
    corrupt,
    optional,
    undecodable,
)
from xr_backend.errors import MetadataError, XrBackendError


@dataclass(frozen=True)
class BitRound(ArrayCodec):
    """Rounds floats to `keepbits` bits of mantissa, ties to even. Decoding has nothing to do."""

    name = "bitround"
    only_encodes = True

    keepbits: int
    dtype: np.dtype

    @property
    def writable(self) -> bool:
        floats = self.dtype.name in ("float16", "float32", "float64")
        return floats and self.keepbits <= np.finfo(self.dtype).nmant

    def configuration(self) -> Configuration | None:
        return {"keepbits": self.keepbits} if self.writable else None

    def decode(self, stack: NDArray[Any], shape: Shape) -> NDArray[Any]:
        return stack

    def encode(self, values: NDArray[Any]) -> NDArray[Any]:
        if not self.writable:
            raise self.read_only()
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        if (dropped := np.finfo(values.dtype).nmant - self.keepbits) == 0:
            return values
        bits = values.reshape(-1).view(f"u{values.itemsize}")
        rounded = (bits + (bits >> dropped & 1) + (2 ** (dropped - 1) - 1)) >> dropped << dropped
        return np.where(np.isnan(values), values, rounded.view(values.dtype).reshape(values.shape))


@dataclass(frozen=True)
class BitRoundBytes(BytesCodec):
    """The same, as a v2 filter."""

    name = "bitround"
    only_encodes = True

    keepbits: int
    dtype: np.dtype

    @property
    def stored(self) -> np.dtype:
        return self.dtype

    def configuration(self) -> Configuration | None:
        return BitRound(self.keepbits, self.dtype).configuration()

    def encoded_size(self, size: Size) -> Size:
        return size

    def decode(self, data: Bytes, size: Size) -> Bytes:
        return data

    def encode(self, data: Bytes) -> Bytes:
        rounded = BitRound(self.keepbits, self.dtype).encode(np.frombuffer(data, self.stored))
        return rounded.astype(self.stored, copy=False).tobytes()


class _EachValue(ArrayCodec):
    """A codec that is only read. Holes in nested shards stay holes."""

    @abstractmethod
    def restore(self, values: NDArray[Any]) -> NDArray[Any]: ...

    def decode(self, stack: NDArray[Any], shape: Shape) -> NDArray[Any]:
        values = self.restore(np.ascontiguousarray(stack, stack.dtype.newbyteorder("=")))
        masked = isinstance(stack, np.ma.MaskedArray)
        return np.ma.MaskedArray(values, np.ma.getmask(stack)) if masked else values

    def encode(self, values: NDArray[Any]) -> NDArray[Any]:
        raise self.read_only()


@dataclass(frozen=True)
class ScaleOffset(_EachValue):
    """Stores `(value - offset) * scale`, worked out in the array's own type."""

    name = "scale_offset"

    offset: Any
    scale: Any

    def encoded_fill(self, fill: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            return np.asarray((fill - self.offset) * self.scale)

    def restore(self, values: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            if values.dtype.kind == "f":
                return values / self.scale + self.offset
            ends = [
                int(n) // int(self.scale) + int(self.offset) for n in (values.min(), values.max())
            ]
            info = np.iinfo(values.dtype)
            if (values % self.scale).any() or min(ends) < info.min or max(ends) > info.max:
                raise corrupt(
                    f"A chunk holds a number that scale_offset cannot make a {info.dtype}."
                )
            return values // self.scale + self.offset


@dataclass(frozen=True)
class CastValue(_EachValue):
    """Stores each value as the nearest of another type."""

    name = "cast_value"

    dtype: np.dtype
    stored: np.dtype
    rounding: str
    out_of_range: str | None
    encodes: tuple[tuple[Any, Any], ...]  # values that are mapped, not cast
    decodes: tuple[tuple[Any, Any], ...]

    def encoded_fill(self, fill: NDArray[Any]) -> NDArray[Any]:
        try:
            return self._cast(fill.reshape(1), self.stored, self.encodes).reshape(())
        except (TypeError, ValueError, OverflowError) as error:
            if isinstance(error, XrBackendError):
                raise
            raise MetadataError(
                f"fill_value must be a value that cast_value can store as {self.stored}, not "
                f"{fill.item()!r}. Correct the metadata."
            ) from None

    def restore(self, values: NDArray[Any]) -> NDArray[Any]:
        try:
            return self._cast(values, self.dtype, self.decodes)
        except (TypeError, ValueError, OverflowError) as error:
            raise undecodable(self.name, error) from None

    def _cast(self, values: NDArray[Any], dtype: np.dtype, mapped: Any) -> NDArray[Any]:
        return optional("cast_value_rs", self.name).cast_array(
            values,
            target_dtype=dtype,
            rounding_mode=self.rounding,
            out_of_range_mode=self.out_of_range,
            scalar_map_entries=dict(reversed(mapped)) or None,  # the first of two entries wins
        )
