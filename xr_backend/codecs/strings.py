"""Serializers of values that differ in length."""

from __future__ import annotations

import json
import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.codecs.base import (
    Bytes,
    Configuration,
    Serializer,
    Shape,
    Size,
    corrupt,
    optional,
    undecodable,
)

_COUNT = struct.Struct("<I")


def _objects(items: list[Any], dtype: np.dtype, shape: Shape) -> NDArray[Any]:
    if dtype.kind == "T":
        return np.array(items, dtype).reshape(shape)
    return np.fromiter(items, object, len(items)).reshape(shape)


@dataclass(frozen=True)
class VLen(Serializer):
    """The number of items, and then each item's length and bytes."""

    name: str  # "vlen-utf8", "vlen-bytes" or "vlen-array"
    dtype: np.dtype
    most: int
    item: np.dtype | None = None  # of the arrays of "vlen-array"

    def configuration(self) -> Configuration | None:
        return {} if self.item is None else None

    def encoded_size(self, shape: Shape) -> Size:
        return Size(self.most, exact=False)

    def decode(self, data: Bytes, shape: Shape) -> NDArray[Any]:
        items: list[Any] = self._split(bytes(data), math.prod(shape))
        try:
            if self.item is not None:
                items = [np.frombuffer(item, self.item).copy() for item in items]
            elif self.name == "vlen-utf8":
                items = [item.decode() for item in items]
        except ValueError as error:
            raise undecodable(self.name, error) from None
        return _objects(items, self.dtype, shape)

    @staticmethod
    def _split(data: bytes, count: int) -> list[bytes]:
        if len(data) < 4 + 4 * count or _COUNT.unpack_from(data) != (count,):
            raise corrupt(f"A chunk does not hold the {count} strings that it should.")
        items, stop, length = [], 4, _COUNT.unpack_from
        try:
            for _ in range(count):
                start = stop + 4
                stop = start + length(data, stop)[0]
                items.append(data[start:stop])
        except struct.error:
            stop = -1
        if stop != len(data):
            raise corrupt("The lengths of a chunk's strings do not add up to its size.")
        return items

    def encode(self, values: NDArray[Any]) -> Bytes:
        parts = [_COUNT.pack(values.size)]
        for item in values.ravel().tolist():
            if self.item is not None:
                item = np.asarray(item, self.item).tobytes()
            elif not isinstance(item, str if self.name == "vlen-utf8" else bytes):
                raise TypeError(f"The {self.name} codec cannot store a {type(item).__name__}.")
            data = item.encode() if isinstance(item, str) else item
            parts += _COUNT.pack(len(data)), data
        return b"".join(parts)


@dataclass(frozen=True)
class Listed(Serializer):
    """v2's "json2" and "msgpack2": nested lists of values, followed by a type and a shape."""

    name: str
    dtype: np.dtype
    most: int

    def encoded_size(self, shape: Shape) -> Size:
        return Size(self.most, exact=False)

    def decode(self, data: Bytes, shape: Shape) -> NDArray[Any]:
        loads = json.loads if self.name == "json2" else optional("msgpack", self.name).unpackb
        try:
            *items, _, claimed = loads(bytes(data))
            for length in claimed[:0:-1]:
                if not all(isinstance(row, list) for row in items):
                    raise ValueError(f"no rows of {length}")
                items = [item for row in items for item in row]
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise undecodable(self.name, error) from None
        if len(items) != math.prod(shape):
            raise corrupt(f"A chunk holds {len(items)} values, not {math.prod(shape)}.")
        if len(claimed) > 1 and claimed != list(shape):
            raise corrupt("A chunk claims a shape that is not its own.")
        return _objects(items, self.dtype, shape)
