"""Turn a store of maps into one of time series, within a memory budget.

All write the same chunks, shards, codec, level and checksum. No peer calls fsync, so we do only in
`rechunk-2gb-flush`. xarray takes no budget. tensorstore and Cubed copy no coordinates.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import dask
import numpy as np
import tensorstore as ts
import xarray as xr
import zarr
from dask.system import CPU_COUNT
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec

import xr_backend as xb

from ..readers import OURS
from ..row import Row
from ..stores import Field, Shape, Store

BUDGET = 256_000_000
MAP = (720, 1440)
# Cubed needs room for five shards on each worker, so they are small: 16 MB in the 2 GB rows.
CHUNK, SHARD = (15, 15), (90, 90)
LZ4, ZSTD = BloscCodec(cname="lz4", shuffle="shuffle", typesize=4), ZstdCodec(level=1)
ZARRS = {"codec_pipeline.path": "zarrs.ZarrsCodecPipeline", "async.concurrency": 64}
SMALL, LARGE = "rechunk-200mb", "rechunk-2gb"
STEPS = {SMALL: 48, LARGE: 480}


@dataclass(frozen=True)
class Job:
    source: str
    target: str
    shape: Shape
    encoding: dict[str, Any]

    @classmethod
    def of(cls, source: str, codec: Any) -> "Job":
        shape = zarr.open_array(source, path="t2m", mode="r").shape
        encoding = {
            "chunks": (shape[0], *CHUNK),
            "shards": (shape[0], *SHARD),
            "compressors": (codec, Crc32cCodec()),
        }
        return cls(source, tempfile.mkdtemp() + "/series", shape, encoding)

    def create_target(self) -> zarr.Array:
        return zarr.create_array(
            self.target, name="t2m", shape=self.shape, dtype="float32", **self.encoding
        )


Tool = Callable[[Job], None]


def spans(length: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def with_xr_backend(job: Job, *, flush: bool = False) -> None:
    with dask.config.set({"xr_backend.write.flush": flush}):
        ds = xb.open_zarr(job.source)
        xb.to_zarr(ds, job.target, encoding={"t2m": job.encoding}, memory=f"{BUDGET / 1e6:g}MB")


def with_xarray(job: Job, pipeline: Mapping[str, Any]) -> None:
    with zarr.config.set(pipeline):
        ds = xr.open_zarr(job.source)
        ds = ds.chunk(dict(zip(ds.t2m.dims, job.encoding["shards"], strict=True)))
        ds.to_zarr(job.target, encoding={"t2m": job.encoding})


def with_cubed(job: Job) -> None:
    import cubed  # changes zarr's configuration, so the other contenders must not import it

    workers = min(CPU_COUNT, 2)  # more would leave each too little of the budget for a shard
    spec = cubed.Spec(
        tempfile.mkdtemp(),
        allowed_mem=BUDGET // workers,
        executor_name="threads",
        executor_options={"max_workers": workers},
        zarr_compressor=None,  # as it advises for a local disk
    )
    with zarr.config.set(ZARRS):
        maps = cubed.from_zarr(job.source, path="t2m", spec=spec)
        cubed.to_zarr(maps.rechunk(job.encoding["shards"]), job.create_target())


def with_tensorstore(job: Job) -> None:
    """Copy bands of latitude that fit the budget, reading every map again for each band.

    A plain `target.write(source)` takes no budget, and holds several times the data.
    """
    job.create_target()
    context = ts.Context({"file_io_sync": False, "data_copy_concurrency": {"limit": CPU_COUNT}})
    source, target = (
        ts.open({"driver": "zarr3", "kvstore": f"file://{url}/t2m"}, context=context).result()
        for url in (job.source, job.target)
    )
    steps, rows, columns = job.shape
    height = max(1, BUDGET // (steps * SHARD[0] * columns * 4)) * SHARD[0]
    buffer = np.empty((steps, min(height, rows), columns), "float32")
    for lat in spans(rows, height):
        band = buffer[:, : lat.stop - lat.start]
        into = ts.array(band, copy=False, write=True).translate_to[0, lat.start, 0]
        # A few maps, then a few shards, at a time: it would otherwise hold them all at once.
        for time in spans(steps, 8):
            into[time].write(source[time, lat]).result()
        for lon in spans(columns, 2 * SHARD[1]):
            shards = target[:, lat, lon]
            shards.write(band[..., lon], can_reference_source_data_indefinitely=True).result()


def write_maps(steps: int, path: Path) -> None:
    """The small row's maps, repeated with a shift in longitude so that no two are alike."""
    Field((STEPS[SMALL], *MAP), (1, *MAP), None, LZ4)(path)
    first = xr.load_dataset(path, engine="zarr")
    for start in range(STEPS[SMALL], steps, STEPS[SMALL]):
        later = first.roll(lon=start).assign_coords(time=first.time + np.timedelta64(start, "D"))
        later.to_zarr(path, append_dim="time")


def prepare(tool: Tool, codec: Any, url: str) -> Callable[[], Job]:
    def run(job: Job) -> Job:
        tool(job)
        return job

    warmup = Path(tempfile.mkdtemp(), "maps")
    Field((2, 180, 180), (1, 180, 180), None, LZ4)(warmup)
    run(Job.of(str(warmup), codec))
    return partial(run, Job.of(url, codec))


def totals(array: zarr.Array) -> tuple[np.ndarray, np.ndarray]:
    """Exact sums of the bits of each map and of each series, read a file at a time."""
    of_maps, of_series = np.zeros(array.shape[0], "uint64"), np.zeros(array.shape[1:], "uint64")
    for time, lat, lon in product(*map(spans, array.shape, array.shards or array.chunks)):
        bits = array[time, lat, lon].view("uint32")
        of_maps[time] += bits.sum(axis=(1, 2), dtype="uint64")
        of_series[lat, lon] += bits.sum(axis=0, dtype="uint64")
    return of_maps, of_series


def check(job: Job) -> np.ndarray:
    with zarr.config.set(ZARRS):
        source, target = (
            zarr.open_array(url, path="t2m", mode="r") for url in (job.source, job.target)
        )
        np.testing.assert_equal({key: getattr(target, key) for key in job.encoding}, job.encoding)
        np.testing.assert_equal(found := totals(target), totals(source))
    return found[0]


def rechunking(size: str, codec: Any, tools: Mapping[str, Tool]) -> Row:
    store = Store(f"maps-{STEPS[size]}", partial(write_maps, STEPS[size]))
    contenders = {name: partial(prepare, tool, codec) for name, tool in tools.items()}
    return Row(store, contenders, evidence=check, on_request=size == LARGE)


TOOLS = {
    OURS: with_xr_backend,
    "xarray": partial(with_xarray, pipeline={}),
    "xarray-zarrs": partial(with_xarray, pipeline=ZARRS),
    "tensorstore": with_tensorstore,
    "cubed": with_cubed,
}
ROWS = {
    SMALL: rechunking(SMALL, LZ4, TOOLS),
    LARGE: rechunking(LARGE, LZ4, TOOLS),
    f"{LARGE}-zstd": rechunking(LARGE, ZSTD, TOOLS),
    f"{LARGE}-flush": rechunking(LARGE, LZ4, {OURS: partial(with_xr_backend, flush=True)}),
}


def times_decoded(name: str, chunks_decoded: int) -> float:
    """Decoded bytes over the data's, at most: a coordinate's chunk counts as a whole map."""
    return chunks_decoded / STEPS[SMALL if name == SMALL else LARGE]
