"""Making arrays, and saving xarray's objects."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from xr_backend.api.array import Array
from xr_backend.format.create import array_document
from xr_backend.location import Location
from xr_backend.options import Options
from xr_backend.stores.keys import as_path
from xr_backend.stores.resolve import open_store
from xr_backend.write.commit.change import Change
from xr_backend.write.encode.attributes import as_json
from xr_backend.write.plan import layout
from xr_backend.write.shards.writer import Writer

if TYPE_CHECKING:
    import xarray as xr
    from dask.delayed import Delayed


def create_array(
    store: Any,
    path: str = "",
    *,
    shape: int | Sequence[int],
    dtype: DTypeLike,
    chunks: int | Sequence[int] | None = None,
    shards: int | Sequence[int] | None = None,
    codecs: Sequence[Any] | None = None,
    fill_value: Any = None,
    dims: Sequence[str | None] | None = None,
    attrs: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    write_empty_chunks: bool = True,
    prototype: Any = None,
    storage_options: dict[str, Any] | None = None,
) -> Array:
    """Make an empty Zarr v3 array, and any groups above it, and open it for writing.

    `codecs` are those of one chunk, by default zstd and crc32c. With no `shards`, each chunk is
    an object of its own.
    """
    options = Options.resolve(prototype=prototype)
    opened = open_store(store, options, storage_options, writable=True)
    with Location(opened.name, path):
        path, shape = as_path(path), layout.lengths(shape, "shape")
        shards = None if shards is None else layout.lengths(shards, "shards", shape)
        if chunks is None:
            itemsize = np.dtype(dtype).itemsize or 16
            chunks = layout.split(shards or shape, itemsize, [bool(shards)] * len(shape))
        document = array_document(
            shape,
            dtype,
            layout.lengths(chunks, "chunks", shape),
            shards=shards,
            codecs=codecs,
            fill_value=fill_value,
            dims=dims,
            attrs=as_json(attrs or {}),
            limits=options.limits,
        )
        change = Change(opened, options, consolidate=False)
        change.recover()
        change.claim(path, overwrite=overwrite, remedy="To replace it, pass overwrite=True.")
        change.add(path, document)
        stored = change.array(path)
        array = Array(stored, Writer(stored, write_empty_chunks))
        with change.applying():
            return array


def to_zarr(
    obj: xr.Dataset | xr.DataArray | xr.DataTree,
    store: Any,
    *,
    encoding: Mapping[Any, Any] | None = None,
    mode: Literal["w", "w-", "a", "a-", "r+"] | None = None,
    group: str | None = None,
    region: Mapping[Any, slice | Literal["auto"]] | Literal["auto"] | None = None,
    append_dim: Hashable | None = None,
    compute: bool = True,
    safe_chunks: bool = True,
    write_empty_chunks: bool = True,
    storage_options: dict[str, Any] | None = None,
) -> Delayed | None:
    """Save a Dataset, DataArray or DataTree as sharded, checksummed, consolidated Zarr v3.

    The keywords mean what they do in `xarray.Dataset.to_zarr`, and blocks may be on a GPU. With
    `compute=False`, the metadata is written now, and computing the result writes the Dask arrays.
    """
    from xr_backend.write.request import Request
    from xr_backend.write.save import save

    request = Request.of(mode, region, append_dim, compute, safe_chunks, write_empty_chunks)
    options = Options.resolve(prototype="numpy")
    opened = open_store(store, options, storage_options, writable=True)
    with Location(opened.name):
        return save(obj, opened, as_path(group or ""), encoding or {}, request, options)
