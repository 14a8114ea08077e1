"""A variable whose values only HDF5 can give. It reads them on one core, a chunk at a time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.hdf5.chunked import Chunked
from xr_backend.catalog.hdf5.filters import filters_of
from xr_backend.catalog.hdf5.library import opened
from xr_backend.catalog.index import BatchIndex, Cell
from xr_backend.catalog.netcdf.file import REOPEN, File
from xr_backend.catalog.netcdf.metadata import Layout
from xr_backend.catalog.stored import StoredArray
from xr_backend.codecs.base import Shape
from xr_backend.errors import CorruptDataError, UnsupportedError, XrBackendError
from xr_backend.runtime.location import Location
from xr_backend.stores.base import Changed


@dataclass(frozen=True)
class Delegated(Layout):
    link: bytes
    chunk: Shape
    extent: Shape
    is_external: bool
    has_table: bool  # by which to know the chunks that were never written
    text_encoding: str | None = None  # if the values are strings

    by_library = True

    def index(self, array: StoredArray, file: File) -> BatchIndex:
        return _LibraryIndex(array, file, self)


class _LibraryIndex(BatchIndex):
    """It gives each chunk as the array's own codecs would have stored it, without compression."""

    if_changed = (REOPEN,)

    def __init__(self, array: StoredArray, file: File, layout: Delegated) -> None:
        super().__init__(array)
        self._file, self._layout = file, layout

    def load(self, cells: list[Cell]) -> list[memoryview | None]:
        layout, chunks = self._layout, list[memoryview | None]()
        written = [True] * len(cells)
        if layout.has_table:
            table = Chunked(layout.link, layout.chunk, layout.extent).index(self.array, self._file)
            written = (table.extents(np.array(cells))[0][:, 1] >= 0).tolist()
        try:
            with opened(self._file, by_path=layout.is_external) as root:
                if (dataset := root[layout.link]).shape != layout.extent:  # in another file
                    raise Changed()
                for cell, is_written in zip(cells, written, strict=True):
                    chunks.append(self._chunk(dataset, cell) if is_written else None)
        except XrBackendError:
            with Location(key=self.array.key(cells[min(len(chunks), len(cells) - 1)])):
                raise
        return chunks

    def _chunk(self, dataset: h5py.Dataset, cell: Cell) -> memoryview:
        meta, shape = self.array.meta, self._layout.chunk
        chunk = np.empty(shape, meta.dtype)
        chunk[...] = meta.fill
        box = [
            slice(min(n * size, length), min((n + 1) * size, length))
            for n, size, length in zip(cell, shape, dataset.shape, strict=True)
        ]
        corner: Any = (*(slice(each.stop - each.start) for each in box), ...)
        if (part := chunk[corner]).size:
            part[...] = self._values(dataset, tuple(box), part)
        data = memoryview(meta.chain.encode(chunk))
        if meta.dtype.hasobject:
            meta.chain.limits.check("string_bytes", len(data), "The size of a chunk of strings")
        return data

    def _values(self, dataset: h5py.Dataset, box: tuple[slice, ...], like: NDArray[Any]) -> Any:
        try:
            if not like.dtype.hasobject:
                return dataset.astype(like.dtype)[box]
            values = dataset[box or ...]
        except OSError:
            _check_filters(dataset)
            raise
        if (encoding := self._layout.text_encoding) is None:
            return values
        try:
            texts = [item.partition(b"\0")[0].decode(encoding) for item in values.ravel().tolist()]
        except (UnicodeError, LookupError):
            raise CorruptDataError(
                f"A string is not in {encoding!r}. Name its encoding in the variable's attribute "
                "_Encoding, or leave the variable out with drop_variables=."
            ) from None
        return np.array(texts, object).reshape(like.shape)


def _check_filters(dataset: h5py.Dataset) -> None:
    for each in filters_of(dataset.id.get_create_plist()):
        if not h5py.h5z.filter_avail(each.id):
            raise UnsupportedError(
                f"It needs HDF5's filter {each.id}, which h5py lacks. Import hdf5plugin first, on "
                "any workers too: pip install hdf5plugin"
            )
