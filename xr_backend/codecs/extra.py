"""The codecs of other packages, which a user has named in `extra_codecs=`. They are only read.

Nothing is known of such a codec but where it stands among an array's codecs, so there is a class
for each of the three places.
"""

from __future__ import annotations

import json
import math
import pickle
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.codecs import dtypes
from xr_backend.codecs.base import (
    ArrayCodec,
    Bytes,
    BytesCodec,
    Codec,
    Serializer,
    Shape,
    Size,
    as_bytes,
    corrupt,
    undecodable,
)
from xr_backend.codecs.plain import Plain
from xr_backend.errors import UnsupportedError

_GROWTH, _ROOM = 16, 2**26  # a small array may be one field of a large record, as in GRIB


@dataclass(frozen=True)
class Plugin:
    """An object with the interface of a numcodecs codec."""

    name: str
    config: str  # as JSON
    codec: Any = field(compare=False, repr=False)

    @classmethod
    def of(cls, name: str, config: str, kind: Any) -> Plugin:
        return cls(name, config, kind.from_config(json.loads(config)))

    def __reduce__(self) -> tuple[Any, ...]:
        """The class travels too, so a cluster's workers need not have registered it."""
        import cloudpickle

        return _unpickled, (self.name, self.config, cloudpickle.dumps(type(self.codec)))

    def decode(self, encoded: Any) -> Any:
        """Bytes or an array, as the codec chooses."""
        try:
            decoded = self.codec.decode(encoded)
            return decoded if isinstance(decoded, np.ndarray) else bytes(memoryview(decoded))
        except ImportError as error:
            raise UnsupportedError(
                f"The {self.name} codec needs a package that is missing ({error}). Install it."
            ) from error
        except MemoryError:
            raise
        except Exception as error:
            raise undecodable(self.name, error) from error


def _unpickled(name: str, config: str, kind: bytes) -> Plugin:
    return Plugin.of(name, config, pickle.loads(kind))


@dataclass(frozen=True)
class _Extra(Codec):
    plugins: tuple[Plugin, ...]  # neighbours, which may rely on the shape of each other's arrays

    @property
    def name(self) -> str:  # type: ignore[override]
        return "+".join(plugin.name for plugin in self.plugins)

    def _run(self, encoded: Any) -> Any:
        for plugin in reversed(self.plugins):
            encoded = plugin.decode(encoded)
        return encoded

    def _values(self, decoded: Any, dtype: np.dtype, shape: Shape) -> NDArray[Any]:
        """One chunk, from an array of its type or from its little-endian bytes."""
        if isinstance(decoded, bytes):
            decoded = np.frombuffer(decoded, np.uint8)
        if dtype.hasobject and decoded.dtype.kind in "OTU":
            if decoded.size != math.prod(shape):
                raise corrupt(f"A chunk holds {decoded.size} values, not {math.prod(shape)}.")
            return decoded.astype(dtype).reshape(shape)
        stored = dtypes.in_order(dtype, "<") if decoded.dtype == np.uint8 else decoded.dtype
        if dtype.hasobject or dtypes.native(stored) != dtype:
            raise corrupt(f"The {self.name} codec gives {decoded.dtype}, not {dtype}.")
        return Plain(dtype, stored).decode(as_bytes(decoded), shape)


def _stored_size(size: int) -> Size:
    return Size(min(_GROWTH * size, size + 2**30) + _ROOM, exact=False)


@dataclass(frozen=True)
class ExtraBytesCodec(_Extra, BytesCodec):
    stored: np.dtype | None = None  # the type that the next filter of a v2 array decodes to

    def encoded_size(self, size: Size) -> Size:
        return _stored_size(size.most)

    def decode(self, data: Bytes, size: Size) -> Bytes:
        given = bytes(data) if self.stored is None else np.frombuffer(data, self.stored).copy()
        if isinstance(decoded := self._run(given), bytes):
            return decoded
        if decoded.dtype.hasobject:
            raise corrupt(f"The {self.name} codec gives Python objects, not the array's values.")
        return as_bytes(decoded.reshape(-1, order="A"))


@dataclass(frozen=True)
class ExtraSerializer(_Extra, Serializer):
    dtype: np.dtype

    def encoded_size(self, shape: Shape) -> Size:
        return _stored_size(math.prod(shape) * self.dtype.itemsize)

    def decode(self, data: Bytes, shape: Shape) -> NDArray[Any]:
        return self._values(self._run(bytes(data)), self.dtype, shape)


@dataclass(frozen=True)
class ExtraArrayCodec(_Extra, ArrayCodec):
    """It must keep the type and the shape: v3's metadata does not say what they would become."""

    dtype: np.dtype

    def decode(self, stack: NDArray[Any], shape: Shape) -> NDArray[Any]:
        chunks = np.array(np.ma.getdata(stack), self.dtype, order="C")
        runs = (self._run(chunks[n, ...]) for n in range(len(chunks)))
        return np.stack([self._values(decoded, self.dtype, shape) for decoded in runs])

    def encode(self, values: NDArray[Any]) -> NDArray[Any]:
        raise self.read_only()
