"""What is known of a variable in a file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.index import ChunkIndex
from xr_backend.catalog.metadata import ArrayMeta, check_chunk_size, check_item_size
from xr_backend.catalog.netcdf.file import File
from xr_backend.catalog.stored import StoredArray
from xr_backend.codecs import dtypes
from xr_backend.codecs.base import BytesCodec, Shape
from xr_backend.codecs.chain import Chain
from xr_backend.codecs.plain import Plain
from xr_backend.indexing.grid import Axis
from xr_backend.runtime.options import Limits


class Layout(ABC):
    """How a variable's chunks are found. It is small, and pickles."""

    by_library = False
    """Whether HDF5 decodes the values."""

    @abstractmethod
    def index(self, array: StoredArray, file: File) -> ChunkIndex: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class FileMeta(ArrayMeta):
    file: File
    layout: Layout
    storage: dict[str, Any]  # as netCDF4 reports it, for xarray's `.encoding`

    in_one_object = True

    @classmethod
    def of(
        cls, shape: Shape, chunk: Shape, fill: NDArray[Any], chain: Chain, **rest: Any
    ) -> FileMeta:
        chain.limits.check("dimensions", len(shape), "The number of dimensions")
        check_item_size(fill.dtype, chain.limits)
        check_chunk_size(chunk, fill.dtype, chain.limits)
        grid = tuple(map(Axis.regular, chunk))
        return cls(shape, fill, True, grid, grid, None, chain, (), ".", **rest)

    @property
    def is_chunked(self) -> bool:
        """If not, the chunks are ranges of our own choosing."""
        return self.storage.get("chunksizes") is not None

    @property
    def blocks(self) -> tuple[Axis, ...]:
        whole = (Axis.regular(max(1, length)) for length in self.shape)
        return self.chunks if self.is_chunked else tuple(whole)


def plain_chain(stored: np.dtype, limits: Limits, *compressors: BytesCodec) -> Chain:
    dtype = dtypes.native(stored)
    return Chain(dtype, (), Plain(dtype, stored), compressors, limits)
