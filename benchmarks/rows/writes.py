"""Save a dataset that is in memory, with the same chunks, shards, codec and level for all.

No peer calls fsync, so we do only in `write-flush`.
"""

import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr
import zarr
from dask import config
from zarr.codecs import Crc32cCodec

import xr_backend as xb

from ..readers import OURS
from ..row import Row, sample
from ..stores import STORES

PIPELINES = {
    "zarr": None,
    "zarr-fused": "zarr.core.codec_pipeline.FusedCodecPipeline",
    "zarrs": "zarrs.ZarrsCodecPipeline",
}
KEPT = ["chunks", "shards", "dtype", "scale_factor", "add_offset", "_FillValue"]


def save(writer: str, ds: xr.Dataset, target: str, flush: bool = False, **keywords: object) -> str:
    if writer == OURS:
        with config.set({"xr_backend.write.flush": flush}):
            xb.to_zarr(ds, target, **keywords)
    else:
        pipeline = {"codec_pipeline.path": PIPELINES[writer], "async.concurrency": 64}
        with zarr.config.set(pipeline if PIPELINES[writer] else {}):
            ds.to_zarr(target, **keywords)
    return target


def prepare(
    writer: str,
    url: str,
    *,
    steps: int = 32,
    dask: bool = False,
    append: bool = False,
    flush: bool = False,
) -> Callable:
    ds = xb.open_zarr(url, chunks=None).isel(time=slice(steps)).load()
    stored = ds.t2m.encoding
    encoding = {key: stored[key] for key in KEPT if key in stored}
    encoding["compressors"] = [*zarr.open_array(url, path="t2m").compressors, Crc32cCodec()]
    ds = ds.drop_encoding()
    if dask:
        ds = ds.chunk(dict(zip(ds.t2m.dims, stored["shards"], strict=True)))
    save(writer, xr.Dataset({"t2m": ("x", [0.0])}).chunk(), tempfile.mkdtemp() + "/warmup")
    target = tempfile.mkdtemp() + "/saved"
    if append:  # one step, into shards and chunks that are partly full
        save(OURS, ds.isel(time=slice(20)), target, encoding={"t2m": encoding})
        return partial(save, writer, ds.isel(time=[20]), target, append_dim="time")
    return partial(save, writer, ds, target, flush, encoding={"t2m": encoding})


def read_back(target: str) -> np.ndarray:
    return sample(xb.open_zarr(target, chunks=None).t2m.values)


def writing(store: str, **how: int) -> Row:
    contenders = {writer: partial(prepare, writer, **how) for writer in (OURS, *PIPELINES)}
    return Row(STORES[store], contenders, evidence=read_back)


ROWS = {
    **{f"write-{name}": writing(name) for name in ("zstd", "blosc", "packed", "gzip")},
    "write-small": writing("small", steps=8),
    "write-dask": writing("zstd", dask=True),
    "write-append": writing("zstd", append=True),
    "write-flush": writing("zstd", flush=True),
}
