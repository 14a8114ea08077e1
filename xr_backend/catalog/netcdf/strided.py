"""A variable without chunks, read as if it had small ones."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.index import Cell, Cells, RangeIndex, Table
from xr_backend.catalog.netcdf.file import COPY_AGAIN, REOPEN, File
from xr_backend.catalog.netcdf.metadata import Layout
from xr_backend.catalog.stored import StoredArray
from xr_backend.codecs.base import Bytes, Shape
from xr_backend.errors import CorruptDataError
from xr_backend.stores.base import Reader

_CHUNK_BYTES = 2**15  # the least that is read for one value. Neighbours are read together.
_RECORDS_BYTES = 2**18
SHORT_RECORD = 512  # bytes. Such records are read whole, many to a chunk.


def stretches(shape: Shape, itemsize: int) -> Shape:
    """The shape of a chunk whose values follow one another in C order."""
    chunk, room = [], max(1, _CHUNK_BYTES // itemsize)
    for length in reversed(shape):
        count = -(-length // room)
        chunk.append(-(-length // count) if length else 1)
        room = room // chunk[-1] if count <= 1 else 1
    return tuple(reversed(chunk))


@dataclass(frozen=True)
class Strided(Layout):
    start: int | None  # None if it was never written
    chunk: Shape
    steps: tuple[int, ...]  # the bytes from one chunk to the next, along each axis

    @classmethod
    def of(
        cls, file: File, start: int | None, shape: Shape, itemsize: int, record: int = 0
    ) -> Strided:
        """`record` is the distance between steps of the first axis, if other values part them."""
        strides = [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        chunk = stretches(shape, itemsize)
        if record:
            count = min(_RECORDS_BYTES // record, shape[0]) if record <= SHORT_RECORD else 1
            strides[0], chunk = record, (max(1, count), *chunk[1:])
        if start is None or not all(shape):
            return cls(None, chunk, ())
        last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        if (stop := start + last + itemsize) > file.size:
            raise CorruptDataError(
                f"The file is cut off: it has {file.size} bytes, and this variable ends at byte "
                f"{stop}. {COPY_AGAIN}"
            )
        steps = (min(n * stride, file.size) for n, stride in zip(chunk, strides, strict=True))
        return cls(start, chunk, tuple(steps))

    def index(self, array: StoredArray, file: File) -> RangeIndex:
        return _StridedIndex(array, file, self)


class FileIndex(RangeIndex):
    if_changed = (REOPEN,)

    def __init__(self, array: StoredArray, file: File) -> None:
        super().__init__(array)
        self._file = file

    def open_file(self) -> Reader:
        return self._file.open()


class _StridedIndex(FileIndex):
    """A chunk that passes the variable's edge takes in the bytes that follow, unused."""

    def __init__(self, array: StoredArray, file: File, layout: Strided) -> None:
        super().__init__(array, file)
        self._layout, self._size = layout, array.meta.chain.max_encoded_size(layout.chunk)

    def extents(self, cells: Cells) -> tuple[Table, NDArray[np.bool_]]:
        table = np.full((len(cells), 2), -1, np.int64)
        if self._layout.start is not None:
            table[:, 0] = self._layout.start + cells @ np.array(self._layout.steps, np.int64)
            table[:, 1] = np.minimum(self._size, self._file.size - table[:, 0])
        return table, (table[:, 1] >= 0) & (table[:, 1] < self._size)

    def mend(self, cell: Cell, data: memoryview) -> Bytes:
        """At the file's end, no bytes follow."""
        return bytes(data).ljust(self._size, b"\0")
