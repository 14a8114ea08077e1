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
    """One stored array, which you index as you would a NumPy array.

    Get one from `open_array` or `create_array`. Its values are raw: neither masked nor scaled.

    Examples
    --------
    >>> import xr_backend as xb
    >>> a = xb.open_array("era.zarr", "t2m")
    >>> a.dims
    ('time', 'lat', 'lon')
    >>> a[0, :2, :3].shape
    (2, 3)
    """

    def __init__(self, stored: StoredArray, writer: Writer | None = None) -> None:
        self._stored, self._writer = stored, writer
        self._prototype = resolve_prototype(stored.options.prototype)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._stored.meta.shape

    @property
    def dtype(self) -> np.dtype:
        """The type of the stored values."""
        return self._stored.meta.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the values in memory, in bytes."""
        return self.size * self.dtype.itemsize

    @property
    def chunks(self) -> tuple[Any, ...]:
        """The shape of a chunk. An axis whose chunks differ has a tuple of their sizes."""
        return self._stored.meta.encoding["chunks"]

    @property
    def shards(self) -> tuple[Any, ...] | None:
        """The shape of a shard, in the form of `chunks`. None if there are no shards."""
        return self._stored.meta.encoding["shards"]

    @property
    def fill_value(self) -> Any:
        """The value that an absent chunk reads as."""
        return self._stored.meta.fill_value

    @property
    def dims(self) -> tuple[str | None, ...] | None:
        """The name of each axis, or None if the array names none."""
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
        """Read a selection, into a new array or one of yours.

        Parameters
        ----------
        key : index, default: ...
            Any NumPy index. By default, the whole array.
        out : array, optional
            The array to fill. It must have the selection's shape and this array's dtype.
        order : {"C", "F"}, default: "C"
            The memory layout of a new array.
        prototype : str or Prototype, optional
            The kind of array to return. By default, the one given to `open_array`.

        Returns
        -------
        array
            `out`, if it was given.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> a = xb.open_array("era.zarr", "t2m")
        >>> frame = np.empty(a.shape[1:], a.dtype)
        >>> a.read(0, out=frame) is frame
        True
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
        """Return a Dask array, which reads the store when it is computed.

        Parameters
        ----------
        chunks : int, tuple, dict or "auto", optional
            The Dask blocks. By default, one for each shard, or each chunk if there are no shards.

        Returns
        -------
        dask.array.Array

        Examples
        --------
        >>> import xr_backend as xb
        >>> lazy = xb.open_array("era.zarr", "t2m").to_dask(chunks=(8, -1, -1))
        >>> lazy.max(axis=0).compute().ndim
        2
        """
        from xr_backend.graph.array import from_source

        return from_source(self._source(), chunks)

    def __getitem__(self, key: Any) -> Any:
        """Read a selection.

        Parameters
        ----------
        key : index
            Any NumPy index.

        Examples
        --------
        >>> import xr_backend as xb
        >>> xb.open_array("era.zarr", "t2m")[:4, 0, [1, 7]].shape
        (4, 2)
        """
        return self.read(key)

    def __setitem__(self, key: Any, values: Any) -> None:
        """Write a selection. The array must come from `create_array`, or be opened with "r+".

        Parameters
        ----------
        key : index
            Any NumPy index.
        values : array-like
            They may be on any device, and are cast and broadcast as in NumPy.

        Examples
        --------
        >>> import xr_backend as xb
        >>> a = xb.create_array("counts.zarr", shape=4, dtype="i4", fill_value=0)
        >>> a[1:3] = 7
        >>> a[:].tolist()
        [0, 7, 7, 0]
        """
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
        """The length of the first axis."""
        if not self.shape:
            raise TypeError("A 0-d array has no length.")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Read all values, for `numpy.asarray`.

        Parameters
        ----------
        dtype : dtype, optional
            The type to convert to.
        copy : bool, optional
            False is an error, since a read always makes a new array.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> np.asarray(xb.open_array("era.zarr", "lat")).ndim
        1
        """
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
    """Open one array of a store or file, without xarray. Its values are not masked or scaled.

    Parameters
    ----------
    store : str, path, mapping or store object
        Whatever `open_zarr` opens.
    path : str, default: ""
        The array's path in the store, such as "t2m" or "surface/t2m".
    mode : {"r", "r+"}, default: "r"
        "r+" also lets you assign values. It works only for Zarr.
    prototype : {"numpy", "cupy", "cupy:N", "auto"} or Prototype, default: "numpy"
        The kind of array that a read returns.
    missing_chunks : {"fill", "nan", "warn", "raise"}, default: "fill"
        What an absent chunk gives.
    io : {"buffered", "mmap", "direct"}, default: "buffered"
        How local files are read.
    chunk_cache : int or str, default: 0
        The bytes of decoded chunks that each process keeps, such as "1GB".
    decompress : {"host", "device", "auto"}, default: "host"
        Where chunks that go to a GPU are decompressed.
    storage_options : dict, optional
        fsspec's options for a URL.
    zarr_format : {2, 3}, optional
        The Zarr version to read. By default it is detected.
    write_empty_chunks : bool, default: True
        Whether a write stores chunks that hold only the fill value.
    extra_codecs : str or list of str, optional
        The ids of other packages' codecs that may be loaded.
    external_files : bool, default: False
        Whether a local HDF5 file may lead to other files.

    Returns
    -------
    Array

    See Also
    --------
    open_zarr : Says more on these options, and on setting their defaults.

    Examples
    --------
    >>> import xr_backend as xb
    >>> a = xb.open_array("era.zarr", "t2m")
    >>> a[:10, 0, 0].shape
    (10,)
    """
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
