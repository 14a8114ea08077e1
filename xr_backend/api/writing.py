"""Making arrays, and saving xarray's objects."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from xr_backend.api.array import Array
from xr_backend.api.progress import can_show, progress_bar
from xr_backend.catalog.zarr.create import array_document
from xr_backend.runtime.location import Location
from xr_backend.runtime.options import Options
from xr_backend.stores.keys import as_path
from xr_backend.stores.resolve import open_store
from xr_backend.write.arrays import create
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
        stored = create(opened, path, document, options, overwrite)
        return Array(stored, Writer(stored, stored.meta.shape, write_empty_chunks))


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
    write_empty_chunks: bool | None = True,
    storage_options: dict[str, Any] | None = None,
    consolidated: bool | None = None,
    zarr_format: int | None = None,
    align_chunks: bool = False,
    chunkmanager_store_kwargs: Mapping[str, Any] | None = None,
    write_inherited_coords: bool = False,
    memory: int | str | None = None,
    temp_store: Any = None,
    progress: bool | None = None,
) -> Delayed | None:
    """Save a Dataset, DataArray or DataTree as sharded, checksummed, consolidated Zarr v3.

    The write shows whole or not at all. What goes into a store that exists is first compared with
    it: labels in another order are aligned, and other labels, units or calendars are refused.
    Blocks may have any sizes, and may be on a GPU.

    The keywords up to `write_inherited_coords` mean what they do in xarray's `to_zarr`. With
    `compute=False`, the metadata is written now, and computing the result writes the Dask arrays.
    Blocks are always aligned, whatever `align_chunks` says. The others are for rechunking:

    - `memory`: the most that blocks may take in each process, such as "2GB".
    - `temp_store`: a folder, URL or store for the values between two passes.
    - `progress`: whether a terminal shows a bar. By default, if there are several passes.

    >>> to_zarr(ds.chunk(time=-1, lat=16, lon=16), "series.zarr", memory="1GB")
    """
    from xr_backend.write import request
    from xr_backend.write.plan.groups import groups_of
    from xr_backend.write.save import save

    chosen = request.chosen_mode(mode, region, append_dim)
    request.check_format(zarr_format, chosen)
    asked = request.WriteRequest(
        chosen,
        region,
        append_dim,
        compute=compute,
        safe_chunks=safe_chunks,
        write_empty_chunks=write_empty_chunks is None or write_empty_chunks,
        consolidate=consolidated is not False,
        zarr_format=zarr_format,
        progress=progress if can_show() else False,
        scheduling=request.scheduling(chunkmanager_store_kwargs),
    )
    groups = groups_of(obj, encoding or {}, inherit=write_inherited_coords)
    options = Options.for_writing(memory=memory, temp_store=temp_store)
    bar = partial(progress_bar, "Writing")
    return save(groups, store, as_path(group or ""), asked, options, storage_options, bar)
