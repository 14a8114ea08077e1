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
    """Make an empty Zarr v3 array, and open it for writing.

    Parameters
    ----------
    store : str, path, mapping or store object
        Where to write.
    path : str, default: ""
        The array's path in the store. Groups above it are created.
    shape : int or tuple of int
        The length of each axis.
    dtype : dtype
        The type of the values.
    chunks : int or tuple of int, optional
        The shape of a chunk. By default, one of up to 1 MiB.
    shards : int or tuple of int, optional
        The shape of a shard, in whole chunks. By default each chunk is a file of its own.
    codecs : list, optional
        The codecs of a chunk, as names, dicts or codec objects. By default, zstd and crc32c.
    fill_value : scalar, optional
        What a value reads as until it is written. By default 0, NaT or an empty string.
    dims : list of str, optional
        The name of each axis.
    attrs : dict, optional
        The attributes.
    overwrite : bool, default: False
        Whether to replace what is at `path`.
    write_empty_chunks : bool, default: True
        Whether a write stores chunks that hold only the fill value.
    prototype : {"numpy", "cupy", "cupy:N", "auto"} or Prototype, default: "numpy"
        The kind of array that a read returns.
    storage_options : dict, optional
        fsspec's options for a URL.

    Returns
    -------
    Array

    Examples
    --------
    >>> import xr_backend as xb
    >>> a = xb.create_array("rain.zarr", "tp", shape=(365, 720), dtype="f4", chunks=(31, 720))
    >>> a[:31] = 2.5
    >>> a[0, :3].tolist()
    [2.5, 2.5, 2.5]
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
    """Save an xarray object as Zarr v3, with shards, checksums and consolidated metadata.

    A write that fails leaves the store as it was. Data that goes into an existing store is first
    compared with it. Labels in another order are aligned. Other labels, units or calendars are
    refused.

    Parameters
    ----------
    obj : Dataset, DataArray or DataTree
        What to save. Its Dask blocks may have any sizes, and may be on a GPU.
    store : str, path, mapping or store object
        Where to save it.
    encoding : dict, optional
        For each variable, how to store it, such as `{"t2m": {"chunks": (24, 90, 90)}}`. For a
        DataTree, by group and then by variable.
    mode : {"w-", "w", "a", "a-", "r+"}, optional
        "w-" creates a store, and "w" replaces one. "a" adds or overwrites variables. "a-" is "a",
        but an append leaves alone the variables that lack its dimension. "r+" changes only values.
        The default is "a" with `append_dim`, "r+" with `region`, and else "w-".
    group : str, optional
        The group to write. Groups above it are created.
    region : dict or "auto", optional
        The part of the store to write, as a slice or "auto" for each dimension. "auto" finds it
        from the coordinates.
    append_dim : str, optional
        The dimension to append along.
    compute : bool, default: True
        False writes all but the Dask arrays, and returns a Delayed that writes those. If that
        fails, the shards that it has written stay.
    safe_chunks : bool, default: True
        On a store without locks, refuse a region that is not whole shards.
    write_empty_chunks : bool, default: True
        Whether to store chunks that hold only the fill value.
    storage_options : dict, optional
        fsspec's options for a URL.
    consolidated : bool, optional
        False adds no consolidated metadata. Any that exists is still kept up to date.
    zarr_format : {3, 2}, optional
        2 works only with `mode="r+"`.
    align_chunks : bool, default: False
        Ignored, since blocks are always aligned with the shards.
    chunkmanager_store_kwargs : dict, optional
        Keywords for `dask.compute`, such as `scheduler`.
    write_inherited_coords : bool, default: False
        Give each group of a DataTree its own copy of its parents' coordinates.
    memory : int or str, optional
        The most that blocks may take in each process, such as "2GB". By default, twice Dask's
        `array.chunk-size` for each thread.
    temp_store : str, path or store object, optional
        Where rechunking keeps values between its passes. Every worker must see it.
    progress : bool, optional
        Whether a terminal shows a progress bar. By default it does if there are several passes.

    Returns
    -------
    dask.delayed.Delayed or None
        A Delayed if `compute` is False.

    Examples
    --------
    >>> import xr_backend as xb
    >>> ds = xb.open_zarr("era.zarr")
    >>> xb.to_zarr(ds.isel(time=slice(0, 8)), "daily.zarr")
    >>> xb.to_zarr(ds.isel(time=[8]), "daily.zarr", append_dim="time")
    >>> xb.open_zarr("daily.zarr").sizes["time"]
    9

    Rechunk maps to time series, within a memory budget:

    >>> xb.to_zarr(ds.chunk(time=-1, lat=8, lon=8), "series.zarr", memory="1GB")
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
