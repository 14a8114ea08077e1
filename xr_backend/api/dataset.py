"""`open_zarr`, for programs that call xarray's."""

from __future__ import annotations

from typing import Any

import xarray as xr

from xr_backend.engine.entrypoint import Entrypoint

_SHARDS: Any = {}


def open_zarr(
    store: Any, group: str | None = None, *, chunks: Any = _SHARDS, **keywords: Any
) -> xr.Dataset:
    """Open a Zarr store, or a NetCDF or HDF5 file, as a lazy Dataset.

    This is `xarray.open_dataset(store, engine="xr_backend", chunks={})`, and both take the
    keywords below. Opening never changes a store.

    Parameters
    ----------
    store : str, path, mapping or store object
        A folder, a file, a URL, or a store of zarr-python, obstore or Icechunk.
    group : str, optional
        The group to open. By default, the root.
    chunks : dict, int, "auto" or None, default: {}
        The Dask blocks. `{}` gives one for each shard, or for each chunk if there are no shards.
        None gives lazy arrays without Dask, which is the fastest way to load values.
    **keywords
        Those below, and any other of `xarray.open_dataset`.

    Returns
    -------
    xarray.Dataset

    Other Parameters
    ----------------
    variables : str or list of str, optional
        Open only these variables, with their coordinates.
    drop_variables : str or list of str, optional
        Leave these variables out.
    storage_options : dict, optional
        fsspec's options for a URL, such as `{"anon": True}` for a public bucket.
    prototype : {"numpy", "cupy", "cupy:N", "auto"} or Prototype, default: "numpy"
        The kind of array that holds numeric data variables. "cupy:N" is GPU number N. "auto" is
        CuPy if there is a GPU, and NumPy if not.
    unpack_dtype : {"float32", "float64"}, optional
        What integers with a scale or an offset decode to. By default, xarray's choice.
    missing_chunks : {"fill", "nan", "warn", "raise"}, default: "fill"
        What an absent chunk gives: the fill value, NaN, the fill value and a warning, or
        `MissingChunkError`.
    chunk_cache : int or str, default: 0
        The bytes of decoded chunks that each process keeps, such as "1GB".
    io : {"buffered", "mmap", "direct"}, default: "buffered"
        How local files are read. With "mmap", a file that is cut during a read kills the process.
    decompress : {"host", "device", "auto"}, default: "host"
        Where chunks that go to a GPU are decompressed. `explain` says what "auto" picks.
    extra_codecs : str or list of str, optional
        The ids of codecs that other packages register with numcodecs, and that may be loaded.
    external_files : bool, default: False
        Whether a local HDF5 file may lead to other files, by links or external storage.
    mask_and_scale, decode_times, decode_timedelta, decode_coords, concat_characters, use_cftime
        How values are decoded, as in `xarray.open_dataset`.
    consolidated : bool, optional
        True requires consolidated metadata, and False ignores it. By default it is used if present.
    zarr_format : {2, 3}, optional
        The Zarr version to read. By default it is detected.
    use_zarr_fill_value_as_mask : bool, optional
        Whether Zarr's fill value marks missing values. By default it does in v2, and not in v3.
    auto_complex : bool, optional
        Read NetCDF's compound types of `r` and `i` as complex numbers.
    mode : str, default: "r"
        Accepted as in `engine="zarr"`, but a mode that would erase the store is refused.
    cache_members, engine, lock
        Accepted as in xarray's own engines, and ignored.

    Notes
    -----
    The keywords from `prototype` to `external_files` take their defaults from Dask's
    configuration, as in `dask.config.set({"xr_backend.prototype": "auto"})`.

    Examples
    --------
    >>> import xr_backend as xb
    >>> ds = xb.open_zarr("era.zarr")
    >>> ds.t2m.sel(lat=52, lon=13, method="nearest").compute().dims
    ('time',)

    Open one variable, and treat a lost chunk as an error:

    >>> ds = xb.open_zarr("era.zarr", variables="t2m", missing_chunks="raise")
    """
    if "overwrite_encoded_chunks" in keywords:
        keywords["backend_kwargs"] = {
            **(keywords.get("backend_kwargs") or {}),
            "overwrite_encoded_chunks": keywords.pop("overwrite_encoded_chunks"),
        }
    return xr.open_dataset(store, engine=Entrypoint, group=group, chunks=chunks, **keywords)
