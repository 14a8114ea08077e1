"""A variable whose chunks we read ourselves, from where HDF5's table says that they are."""

from __future__ import annotations

from array import array as packed_list
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.hdf5.library import opened
from xr_backend.catalog.index import Cell, Cells, RangeIndex, Table
from xr_backend.catalog.netcdf.file import COPY_AGAIN, File
from xr_backend.catalog.netcdf.metadata import Layout
from xr_backend.catalog.netcdf.strided import FileIndex
from xr_backend.catalog.stored import StoredArray
from xr_backend.codecs.base import Bytes, Shape
from xr_backend.errors import CorruptDataError
from xr_backend.runtime import cache
from xr_backend.stores.locks import thread_lock

_ROW_BYTES = 32


@dataclass(frozen=True)
class Chunked(Layout):
    link: bytes
    chunk: Shape
    extent: Shape  # HDF5's, which is short of the shape if another variable has more records

    def index(self, array: StoredArray, file: File) -> RangeIndex:
        return _TableIndex(array, file, self)


def has_true_table(file: File, link: bytes, maxshape: tuple[int | None, ...]) -> bool:
    """HDF5, up to 2.0 at least, lists the chunks of an extensible array under wrong positions
    unless its unlimited axis is the first. Only its signature tells the kind of a table."""
    if maxshape.count(None) != 1 or maxshape[0] is None:
        return True
    signatures: list[bytes] = []
    with opened(file, signatures=signatures) as root:
        dataset = root[link]
        signatures.clear()
        dataset.id.chunk_iter(lambda _: "stop")
    return b"TREE" in signatures


class _TableIndex(FileIndex):
    """Each process reads the table when it first needs it, so none travels with a task."""

    def __init__(self, array: StoredArray, file: File, layout: Chunked) -> None:
        super().__init__(array, file)
        self._layout, self._grid = layout, array.meta.grid_shape

    def extents(self, cells: Cells) -> tuple[Table, NDArray[np.bool_]]:
        rows, layout = self._rows(cells), self._layout
        table, irregular = rows[:, 1:3], rows[:, 3] > 0
        if (table[:, 0] > self._file.size - table[:, 1]).any():
            raise CorruptDataError(
                f"The file is cut off or damaged: a chunk lies past its {self._file.size} bytes. "
                + COPY_AGAIN
            )
        if layout.extent != self.array.meta.shape:
            irregular |= ((cells + 1) * layout.chunk > layout.extent).any(axis=1)
        return table, irregular & (table[:, 1] >= 0)

    def mend(self, cell: Cell, data: memoryview) -> Bytes:
        """HDF5 may skip filters for one chunk, and promises nothing of values past its extent."""
        meta, layout = self.array.meta, self._layout
        skipped = int(self._rows(np.array([cell]))[0, 3])
        applied = (each for n, each in enumerate(meta.chain.compressors) if not skipped >> n & 1)
        (values,) = replace(meta.chain, compressors=tuple(applied)).decode([data], layout.chunk)
        for axis, (n, size, length) in enumerate(
            zip(cell, layout.chunk, layout.extent, strict=True)
        ):
            np.moveaxis(values, axis, 0)[max(0, length - n * size) :] = meta.fill
        return meta.chain.encode(values)

    def _rows(self, cells: Cells) -> NDArray[np.int64]:
        numbers = np.ravel_multi_index(tuple(cells.T), self._grid)
        rows = self._table[:, self._table[0].searchsorted(numbers)].T
        rows[rows[:, 0] != numbers] = -1
        return rows

    @cached_property
    def _table(self) -> NDArray[np.int64]:
        """Rows of each written chunk's number, offset, size and skipped filters, in that order."""
        name = self._file.token, self._layout.link
        with thread_lock(repr(name)):
            if (table := cache.TABLES.get(name)) is None:
                table = self._read_table()
                budget = max(self.array.options.limits.index_bytes, 2 * cache.INDEX_BYTES)
                cache.TABLES.put(name, table, table.nbytes, budget)
        return table

    def _read_table(self) -> NDArray[np.int64]:
        layout, limits, found = self._layout, self.array.options.limits, packed_list("Q")
        width = 3 + len(layout.chunk)
        most = limits.index_bytes // _ROW_BYTES * width

        def add(info: Any) -> bool | None:
            found.extend((info.byte_offset, info.size, info.filter_mask, *info.chunk_offset))
            return len(found) > most or None

        with opened(self._file) as root:
            root[layout.link].id.chunk_iter(add)
        limits.check("index_bytes", len(found) // width * _ROW_BYTES, "The size of a chunk table")
        rows = np.array(found).reshape(-1, width).clip(max=2**62).astype(np.int64)
        rows = rows[(rows[:, 3:] < layout.extent).all(axis=1)]
        cells, rest = np.divmod(rows[:, 3:], layout.chunk)
        numbers = np.ravel_multi_index(tuple(cells.T), self._grid)
        if rest.any() or len(np.unique(numbers)) < len(numbers):
            raise CorruptDataError(f"The table of chunks is damaged. {COPY_AGAIN}")
        rows[:, 0] += self._file.base
        table = np.vstack([numbers, rows[:, :3].T])[:, numbers.argsort()]
        return np.hstack([table, [[2**63 - 1], [-1], [-1], [-1]]])  # where a search past it ends
