"""Each way that an xarray user can open a Zarr store, at its best settings."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from functools import partial

import xarray as xr

Chunks = dict[str, int] | None
Reader = Callable[[str, Chunks], xr.Dataset]


def xr_backend(url: str, chunks: Chunks) -> xr.Dataset:
    return xr.open_dataset(url, engine="xr_backend", chunks=chunks)


def zarr_python(pipeline: str | None, url: str, chunks: Chunks) -> xr.Dataset:
    import zarr

    if pipeline:
        zarr.config.set({"codec_pipeline.path": pipeline, "async.concurrency": 64})
    return xr.open_dataset(url, engine="zarr", chunks=chunks)


def dask_array(url: str, chunks: Chunks) -> xr.Dataset:
    """Dask's arrays with a query planner, which moves slices below arithmetic, over zarrs."""
    from dask_array.xarray import register

    register()
    return READERS["zarrs"](url, chunks)


def tensorstore(url: str, chunks: Chunks) -> xr.Dataset:
    import xarray_tensorstore

    # It refuses to mask and scale, so xarray does that on top.
    dataset = xr.decode_cf(xarray_tensorstore.open_zarr(url, mask_and_scale=False))
    if chunks is not None:
        for name, variable in dataset.data_vars.items():
            blocks = variable.encoding.get("shards") or variable.encoding["chunks"]
            dataset[name] = variable.chunk(dict(zip(variable.dims, blocks, strict=True)))
    return dataset


def rustytree(url: str, chunks: Chunks) -> xr.Dataset:
    return xr.open_dataset(url, engine="rustytree", chunks=chunks)


READERS: dict[str, Reader] = {
    "xr_backend": xr_backend,
    "zarr": partial(zarr_python, None),
    "zarr-fused": partial(zarr_python, "zarr.core.codec_pipeline.FusedCodecPipeline"),
    "zarrs": partial(zarr_python, "zarrs.ZarrsCodecPipeline"),
    "tensorstore": tensorstore,
    "rustytree": rustytree,
    "dask-array": dask_array,
}
OURS, ORACLE = "xr_backend", "zarr"
UNAVAILABLE = ["zarr-fused", "rustytree"] if sys.version_info < (3, 12) else []  # no release

# Loaded before any clock starts.
IMPORTS = ["aiohttp", "dask.array", "rustytree", "xarray_tensorstore", "zarr", "zarrs", OURS]
IMPORTS += ["flox.xarray", "fsspec.implementations.reference"]


def warm_up(reader: str, url: str, chunks: Chunks) -> None:
    """Also leaves the reader's settings in force."""
    warnings.simplefilter("ignore")
    READERS[reader](url, chunks).t2m.mean().compute()
