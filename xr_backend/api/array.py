"""One stored array, with its raw values."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from dask.base import is_dask_collection

from xr_backend.catalog.formats import find_node
from xr_backend.catalog.nodes import ArrayNode
from xr_backend.catalog.stored import StoredArray
from xr_backend.errors import NotFoundError, UnsupportedError
from xr_backend.indexing.keys import numpy_selection
from xr_backend.memory.mirror import Mirror
from xr_backend.memory.prototype import NUMPY
from xr_backend.memory.resolve import resolve_prototype
from xr_backend.read.blocks import read_block
from xr_backend.read.source import Source
from xr_backend.runtime.location import Location
from xr_backend.runtime.options import Options
from xr_backend.stores.resolve import open_store
from xr_backend.write.shards.writer import Writer, on_host

if TYPE_CHECKING:
    import dask.array


class Array:
    """A stored array, from `open_array` or `create_array`. It is indexed by NumPy's rules."""

    def __init__(self, stored: StoredArray, writer: Writer | None = None) -> None:
        self._stored, self._writer = stored, writer
        self._prototype = resolve_prototype(stored.options.prototype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._stored.meta.shape

    @property
    def dtype(self) -> np.dtype:
        return self._stored.meta.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the values once they are decoded."""
        return self.size * self.dtype.itemsize

    @property
    def chunks(self) -> tuple[Any, ...]:
        """The shape of a chunk. An axis whose chunks differ has a tuple of their sizes."""
        return self._stored.meta.encoding["chunks"]

    @property
    def shards(self) -> tuple[Any, ...] | None:
        """As `chunks`, for shards; None if there are none."""
        return self._stored.meta.encoding["shards"]

    @property
    def fill_value(self) -> Any:
        return self._stored.meta.fill_value

    @property
    def dims(self) -> tuple[str | None, ...] | None:
        return self._stored.meta.dims

    @property
    def attrs(self) -> dict[str, Any]:
        """A copy of the attributes."""
        return copy.deepcopy(dict(self._stored.meta.attrs))

    def read(
        self,
        key: Any = ...,
        *,
        out: Any = None,
        order: Literal["C", "F"] = "C",
        prototype: Any = None,
    ) -> Any:
        """The values at `key`, in `out` if that is given, and else in a new block in `order`.

        `prototype` replaces, for this call, the one that the array was opened with.
        """
        if order not in ("C", "F"):
            raise ValueError(f"order must be 'C' or 'F', not {order!r}.")
        selection = numpy_selection(self.shape, key)
        source = self._source(prototype)
        if out is not None and (out.shape, out.dtype) != (selection.shape, self.dtype):
            raise ValueError(
                f"out must have shape {selection.shape} and dtype {self.dtype}, "
                f"not {out.shape} and {out.dtype}."
            )
        block = read_block(source, selection, order=order, out=out)
        has_ellipsis = any(item is ... for item in (key if isinstance(key, tuple) else (key,)))
        if source.prototype == NUMPY and out is None and not (selection.shape or has_ellipsis):
            return block[()]
        return block

    def to_dask(self, *, chunks: Any = None) -> dask.array.Array:
        """A Dask array of the values as they are when it is computed; by default, in shards."""
        from xr_backend.graph.array import from_source

        return from_source(self._source(), chunks)

    def __getitem__(self, key: Any) -> Any:
        return self.read(key)

    def __setitem__(self, key: Any, values: Any) -> None:
        """Values may be on any device, and are cast and broadcast as NumPy would."""
        from xr_backend.write.arrays import assign  # a program that only reads needs none of it

        if self._writer is None:
            with self._stored.location():
                raise UnsupportedError("The array is read-only. Open it with mode='r+'.")
        selection = numpy_selection(self.shape, key)
        if is_dask_collection(values):
            values = values.compute()
        if type(values).__module__.startswith("xarray."):
            values = values.data
        if isinstance(values, Mirror):
            values = values.get("host")
        values = np.asarray(on_host(values, self._prototype), self.dtype)
        extra = max(0, values.ndim - len(selection.shape))
        try:
            values = np.broadcast_to(values.squeeze(tuple(range(extra))), selection.shape)
        except ValueError:
            raise ValueError(
                f"Values of shape {values.shape} cannot be broadcast to {selection.shape}."
            ) from None
        assign(self._writer, selection, values)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d array has no length.")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A stored array cannot become a NumPy array without being read.")
        return np.asarray(self.read(prototype=NUMPY), dtype)

    def __repr__(self) -> str:
        where = f"{self._stored.store.name!r} {self._stored.path!r}"
        return f"<xr_backend.Array {where} shape={self.shape} dtype={self.dtype}>"

    def _source(self, prototype: Any = None) -> Source:
        chosen = self._prototype if prototype is None else resolve_prototype(prototype)
        return Source.raw(self._stored, chosen)


def open_array(
    store: Any,
    path: str = "",
    *,
    mode: Literal["r", "r+"] = "r",
    prototype: Any = None,
    missing_chunks: str | None = None,
    io: str | None = None,
    chunk_cache: int | str | None = None,
    decompress: str | None = None,
    storage_options: dict[str, Any] | None = None,
    zarr_format: int | None = None,
    write_empty_chunks: bool = True,
    extra_codecs: str | Iterable[str] | None = None,
    external_files: bool | None = None,
) -> Array:
    """Open the array at `path` in a store or file. Its values are not masked, and not scaled."""
    if mode not in ("r", "r+"):
        raise ValueError(f"mode must be 'r' or 'r+', not {mode!r}.")
    options = Options.resolve(
        prototype=prototype,
        missing_chunks=missing_chunks,
        io=io,
        chunk_cache=chunk_cache,
        decompress=decompress,
        extra_codecs=extra_codecs,
        external_files=external_files,
    )
    opened = open_store(store, options, storage_options, writable=mode == "r+")
    with Location(opened.name):
        node = find_node(opened, path, options, consolidated=False, zarr_format=zarr_format)
        if not isinstance(node, ArrayNode):
            raise NotFoundError(
                f"{path or '/'!r} is a group, not an array. Give the path of one of its arrays, "
                "or open it with xarray.open_dataset."
            )
        stored = StoredArray(opened, node.path, node.meta, options)
        if mode == "r":
            return Array(stored)
        if stored.meta.in_one_object:
            raise UnsupportedError("xr_backend writes only Zarr. Open the file with mode='r'.")
        return Array(stored, Writer(stored, stored.meta.shape, write_empty_chunks))
