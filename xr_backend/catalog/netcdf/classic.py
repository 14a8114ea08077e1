"""The header of NetCDF-3: the classic format, that with 64-bit offsets, and CDF-5.

https://docs.unidata.ucar.edu/netcdf-c/current/file_format_specifications.html
"""

from __future__ import annotations

import io
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xr_backend.catalog.netcdf import attributes
from xr_backend.catalog.netcdf.file import COPY_AGAIN, File, FileObject
from xr_backend.catalog.netcdf.metadata import FileMeta, plain_chain
from xr_backend.catalog.netcdf.nodes import FileArray, FileGroup
from xr_backend.catalog.netcdf.strided import SHORT_RECORD, Strided
from xr_backend.codecs.plain import Interleaved
from xr_backend.errors import CorruptDataError, MetadataError, XrBackendError
from xr_backend.runtime.options import Limits

T = TypeVar("T")

_FORMAT = "NetCDF-3"
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12  # the tags of lists
_NAMES = ("i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8")
_TYPES = {code: np.dtype(f">{name}") for code, name in enumerate(_NAMES, 1)}


class _Dimension(NamedTuple):
    name: str
    length: int  # 0 for that of the records


class _Variable(NamedTuple):
    name: str
    dims: list[_Dimension]
    attrs: dict[str, Any]
    dtype: np.dtype
    start: int

    @property
    def has_records(self) -> bool:
        return bool(self.dims) and not self.dims[0].length

    @property
    def record_bytes(self) -> int:
        """The header has this too, but cannot hold it for a large variable."""
        return self.dtype.itemsize * math.prod(dim.length for dim in self.dims[1:])


def read_root(file: File, limits: Limits) -> FileGroup:
    with file.open() as reader:
        header = _Header(io.BufferedReader(FileObject(file, reader)), file.size, limits)
    in_records = [each for each in header.variables if each.has_records]
    sizes = [each.record_bytes for each in in_records]
    record = sum(size + -size % 4 for size in sizes) if len(sizes) > 1 else sum(sizes)
    if (count := header.records) is None:
        count = max(0, file.size - min(each.start for each in in_records)) // record if sizes else 0

    unlimited = {dim.name for dim in header.dims if not dim.length}
    root = FileGroup(_FORMAT, "", header.attrs, unlimited)
    for each in header.variables:
        meta: FileMeta | XrBackendError
        try:
            meta = _meta(file, each, count, record * (each.has_records and len(sizes) > 1), limits)
        except XrBackendError as error:
            meta = error
        root.members[each.name] = FileArray(_FORMAT, each.name, meta)
    return root


def _meta(file: File, variable: _Variable, count: int, record: int, limits: Limits) -> FileMeta:
    shape = tuple(dim.length or count for dim in variable.dims)
    layout = Strided.of(file, variable.start, shape, variable.dtype.itemsize, record)
    chain = plain_chain(variable.dtype, limits)
    if 0 < record <= SHORT_RECORD:
        chain = replace(chain, serializer=Interleaved(chain.dtype, variable.dtype, record))
    return FileMeta.of(
        shape,
        layout.chunk,
        np.zeros((), chain.dtype),
        chain,
        dims=tuple(dim.name for dim in variable.dims),
        attrs=variable.attrs,
        file=file,
        layout=layout,
        storage={"dtype": chain.dtype},
    )


class _Header:
    def __init__(self, stream: io.BufferedReader, size: int, limits: Limits) -> None:
        self._stream, self._size, self._limits, self._at = stream, size, limits, 0
        version = self._bytes(4)[3]
        self._count_width, self._offset_width = 8 if version == 5 else 4, 4 if version == 1 else 8
        records = self._count()
        # A writer that streams the file does not go back to count them.
        self.records = None if records == 256**self._count_width - 1 else records
        self.dims = self._list(_DIMENSIONS, lambda: _Dimension(self._name(), self._count()))
        self.attrs = self._attributes()
        self.variables = self._list(_VARIABLES, self._variable)
        if any(each.start < self._at for each in self.variables if records or not each.has_records):
            raise self._malformed("puts a variable inside itself")

    def _variable(self) -> _Variable:
        name, count = self._name(), self._count()
        ids = np.frombuffer(self._bytes(count * self._count_width), f">u{self._count_width}")
        if any(n >= len(self.dims) for n in ids):
            raise self._malformed(f"gives {name!r} a dimension that does not exist")
        dims = [self.dims[n] for n in ids]
        if not all(dim.length for dim in dims[1:]):
            raise self._malformed(f"gives {name!r} records on another axis than the first")
        attrs, dtype, _ = self._attributes(), self._type(), self._count()
        return _Variable(name, dims, attrs, dtype, self._number(self._offset_width))

    def _attributes(self) -> dict[str, Any]:
        def attribute() -> tuple[str, Any]:
            name, dtype = self._name(), self._type()
            data = self._bytes(self._count() * dtype.itemsize)
            if dtype.kind == "S":
                return name, attributes.text(name, data)
            return name, attributes.numbers(np.frombuffer(data, dtype))

        return dict(self._list(_ATTRIBUTES, attribute))

    def _list(self, tag: int, item: Callable[[], T]) -> list[T]:
        found, count = self._number(4), self._count()
        if found != tag and (found or count):
            raise self._malformed("lacks one of its lists")
        return [item() for _ in range(count)]

    def _type(self) -> np.dtype:
        if (code := self._number(4)) not in _TYPES:
            raise self._malformed(f"names the unknown type {code}")
        return _TYPES[code]

    def _name(self) -> str:
        if not (name := self._bytes(self._count()).partition(b"\0")[0]):
            raise self._malformed("has an empty name")
        return attributes.decoded(name)

    def _count(self) -> int:
        return self._number(self._count_width)

    def _number(self, width: int) -> int:
        return int.from_bytes(self._bytes(width), "big")

    def _bytes(self, size: int) -> bytes:
        """Every item is padded to four bytes."""
        padded = size + -size % 4
        self._at += padded
        if self._at > self._size:
            raise CorruptDataError(
                f"The file is cut off or damaged: its header runs past its {self._size} bytes. "
                + COPY_AGAIN
            )
        self._limits.check("metadata_bytes", self._at, "The size of the header")
        return self._stream.read(padded)[:size]

    def _malformed(self, problem: str) -> MetadataError:
        return MetadataError(f"The header is damaged: it {problem}. {COPY_AGAIN}")
