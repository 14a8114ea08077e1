"""The three kinds of codec. Each codec is a frozen value that threads and processes can share."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.errors import CorruptDataError, UnsupportedError

Bytes = bytes | bytearray | memoryview
"""Always flat, with items of one byte."""

Shape = tuple[int, ...]
Configuration = dict[str, Any]

_REMEDY = "Copy or write this object again, or leave the variable out with drop_variables=."


def corrupt(what: str) -> CorruptDataError:
    return CorruptDataError(f"{what} {_REMEDY}")


def undecodable(name: str, error: BaseException) -> CorruptDataError:
    return corrupt(f"A chunk is not valid {name} data ({ascii(str(error))[1:-1][:200]}).")


def optional(module: str, codec: str) -> Any:
    """A library that only a rare codec needs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise UnsupportedError(
            f"The {codec} codec needs the package {package}: pip install {package}"
        ) from None


def as_bytes(values: NDArray[Any]) -> memoryview:
    """The values' bytes in C order; not a copy if they already lie that way."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


class TooLong(CorruptDataError):
    """A chunk decodes to `size` bytes or more, which is more than it may."""

    size = 0


class Size(NamedTuple):
    """What is known of a number of bytes before they are decoded."""

    most: int
    exact: bool = True

    def require(self, size: int) -> None:
        if size > self.most:
            raise self._too_long(size)  # a local would keep the decoded bytes alive, in a cycle
        if self.exact and size < self.most:
            raise corrupt(f"A chunk decodes to {size} bytes, not the {self.most} it should.")

    def check(self, data: Bytes) -> Bytes:
        self.require(len(data))
        return data

    def _too_long(self, size: int) -> TooLong:
        error = TooLong(f"A chunk decodes to more than the {self.most} bytes it may. {_REMEDY}")
        error.size = size
        return error


class Codec:
    name: str
    only_encodes = False  # whether decoding leaves all as it is, so that a read may skip it

    def configuration(self) -> Configuration | None:
        """Its settings, as numcodecs spells them. None if it is not written to new arrays."""
        return None

    def read_only(self) -> UnsupportedError:
        return UnsupportedError(
            f"xr_backend reads the {self.name} codec but does not write it. Copy the array to "
            "one with other codecs."
        )


class ArrayCodec(Codec, ABC):
    """From an array to an array."""

    def encoded_shape(self, shape: Shape) -> Shape:
        return shape

    def encoded_fill(self, fill: NDArray[Any]) -> NDArray[Any]:
        """The fill value, and with it the data type, that the next codec sees."""
        return fill

    @abstractmethod
    def decode(self, stack: NDArray[Any], shape: Shape) -> NDArray[Any]:
        """Decode stacked chunks, which may be a masked array, each to this shape."""

    @abstractmethod
    def encode(self, values: NDArray[Any]) -> NDArray[Any]: ...


class Serializer(Codec, ABC):
    """From an array to bytes."""

    dtype: np.dtype

    @abstractmethod
    def encoded_size(self, shape: Shape) -> Size: ...

    @abstractmethod
    def decode(self, data: Bytes, shape: Shape) -> NDArray[Any]: ...

    def encode(self, values: NDArray[Any]) -> Bytes:
        raise self.read_only()


class BytesCodec(Codec, ABC):
    """From bytes to bytes."""

    @property
    def detects_damage(self) -> bool:
        """Whether decoding notices any changed byte."""
        return False

    def encoded_size(self, size: Size) -> Size:
        """By default, far more than any compressor makes of noise."""
        return Size(size.most + size.most // 4 + 2**16, exact=False)

    @abstractmethod
    def decode(self, data: Bytes, size: Size) -> Bytes:
        """The decoded bytes, for the caller to check. It allocates no more than `size` allows."""

    def decode_into(self, data: Bytes, out: memoryview) -> None:
        """Write every byte of `out`, or raise."""
        size = Size(len(out))
        out[:] = size.check(self.decode(data, size))

    def decode_all(self, pieces: Sequence[Bytes], out: memoryview, size: int) -> None:
        """Decode each piece to exactly `size` bytes, one after another in `out`."""
        for start, piece in zip(range(0, len(out), size), pieces, strict=True):
            self.decode_into(piece, out[start : start + size])

    def encode(self, data: Bytes) -> Bytes:
        raise self.read_only()
