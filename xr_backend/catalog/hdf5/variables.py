"""From one dataset to its metadata, and the way that its values will be read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from h5netcdf.legacyapi import default_fillvals
from h5py import h5d, h5p
from numpy.typing import NDArray

from xr_backend.catalog.hdf5 import filters
from xr_backend.catalog.hdf5.chunked import Chunked, has_true_table
from xr_backend.catalog.hdf5.delegated import Delegated
from xr_backend.catalog.hdf5.dimensions import Dimension
from xr_backend.catalog.hdf5.outline import Member, not_followed
from xr_backend.catalog.hdf5.types import Type
from xr_backend.catalog.netcdf.file import File
from xr_backend.catalog.netcdf.metadata import FileMeta, plain_chain
from xr_backend.catalog.netcdf.strided import Strided, stretches
from xr_backend.codecs import dtypes
from xr_backend.codecs.base import BytesCodec, Size
from xr_backend.codecs.chain import Chain
from xr_backend.codecs.strings import VLen
from xr_backend.runtime.options import Limits, Options


class Variable:
    def __init__(
        self,
        file: File,
        member: Member,
        type: Type,
        dims: Sequence[Dimension],
        attrs: dict[str, Any],
        options: Options,
    ) -> None:
        self._file, self._member, self._type, self._options = file, member, type, options
        self._dataset, self._dims, self._attrs = member.dataset, dims, attrs
        self._shape = tuple(dim.length for dim in dims)
        self._properties: h5p.PropDCID = member.dataset.id.get_create_plist()
        self._kind = self._properties.get_layout()
        self._chunk = self._properties.get_chunk() if self._kind == h5d.CHUNKED else None
        self._filters = filters.filters_of(self._properties)

    def meta(self, dtype: Any) -> FileMeta:
        """`dtype` is that to report."""
        limits, shape, attrs = self._options.limits, self._shape, self._attrs
        limits.check("codecs", len(self._filters), "The number of filters")
        if (is_external := self._is_external()) and not self._options.external_files:
            raise not_followed("Its values are kept in other files or datasets")
        layout: Chunked | Strided | Delegated
        if not is_external and (own := self._own_layout()):
            layout, codecs = own
            fill, chain = self._fill, plain_chain(self._type.dtype, limits, *codecs)
        else:
            chunk = self._chunk or stretches(shape, self._type.dtype.itemsize)
            text = str(attrs.get("_Encoding", "utf-8")) if self._type.item is str else None
            has_table = not is_external and self._type.dtype.kind in "iufc" and self._has_table
            link, extent = self._member.link, self._dataset.shape
            layout = Delegated(link, chunk, extent, is_external, has_table, text)
            fill = self._fill if has_table else self._padding
            chain = _uncompressed(self._type, limits)
        storage = {"dtype": dtype, **filters.reported(self._filters)}
        return FileMeta.of(
            shape,
            layout.chunk,
            fill,
            chain,
            dims=tuple(dim.name for dim in self._dims),
            attrs=attrs,
            file=self._file,
            layout=layout,
            storage=storage | {"contiguous": self._chunk is None, "chunksizes": self._chunk},
        )

    def _is_external(self) -> bool:
        elsewhere = self._kind == h5d.VIRTUAL or self._properties.get_external_count()
        return bool(elsewhere or self._member.is_linked)

    def _own_layout(self) -> tuple[Chunked | Strided, list[BytesCodec]] | None:
        """With its codecs. None to leave it to HDF5."""
        codecs = list(filter(None, map(filters.Filter.codec, self._filters)))
        if not self._type.is_plain or len(codecs) < len(self._filters):
            return None
        extent = self._dataset.shape
        if self._kind == h5d.CONTIGUOUS and extent == self._shape:
            start = self._dataset.id.get_offset() if self._dataset.id.get_storage_size() else None
            # HDF5 adds the base only in a file that it opened by its path.
            if start is not None and not self._options.external_files:
                start += self._file.base
            return Strided.of(self._file, start, extent, self._type.dtype.itemsize), []
        if self._chunk is None or not self._has_table:
            return None
        # A writer can have edge chunks stored unfiltered, which h5py does not tell. Every codec
        # then fails, as it should, except a shuffle alone.
        unseen = codecs and all(each.encoded_size(Size(1)) == Size(1) for each in codecs)
        if unseen and np.mod(extent, self._chunk).any():
            return None
        return Chunked(self._member.link, self._chunk, extent), codecs

    @cached_property
    def _has_table(self) -> bool:
        """Whether HDF5 can list the chunks, and all that it does not list has one value."""
        shape, dataset = self._shape, self._dataset
        is_short = dataset.shape != shape
        if self._chunk is None or (is_short and self._fill.tobytes() != self._padding.tobytes()):
            return False
        cells = math.prod(-(-length // n) for length, n in zip(shape, self._chunk, strict=True))
        return cells < 2**62 and has_true_table(self._file, self._member.link, dataset.maxshape)

    @cached_property
    def _fill(self) -> NDArray[Any]:
        """HDF5's value for what was never written, for a type of fixed size."""
        fill = np.zeros((), dtypes.native(self._type.dtype))
        if self._has_fill():
            fill[...] = self._dataset.fillvalue
        return fill

    def _has_fill(self) -> bool:
        return bool(self._properties.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED)

    @cached_property
    def _padding(self) -> NDArray[Any]:
        """What NetCDF gives for records that only other variables have."""
        dtype, item = dtypes.native(self._type.dtype), self._type.item
        padding, given = np.zeros((), dtype), self._attrs.get("_FillValue")
        if item is str:
            padding[()] = given if isinstance(given, str) else ""
        elif item is not None:
            padding[()] = np.empty(0, item)
        elif self._has_fill() and dtype.kind != "V":
            padding = self._fill
        elif isinstance(given, np.generic) and given.dtype == dtype:
            padding[...] = given
        elif dtype.str[1:] in default_fillvals:
            padding[...] = default_fillvals[dtype.str[1:]]
        return padding


def _uncompressed(type: Type, limits: Limits) -> Chain:
    if type.item is None:
        return plain_chain(dtypes.native(type.dtype), limits)
    name, item = ("vlen-utf8", None) if type.item is str else ("vlen-array", type.item)
    return Chain(type.dtype, (), VLen(name, type.dtype, limits.string_bytes, item), (), limits)
