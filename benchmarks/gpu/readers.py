"""The ways to get a store onto a GPU that are compared, and the work that each is given."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import xarray as xr

from xr_backend.memory.cuda import load_cupy

MAP = ["lat", "lon"]


def engine_of(store: Path) -> str:
    """xarray's own."""
    if store.suffix != ".nc":
        return "zarr"
    return "netcdf4" if find_spec("netCDF4") else "h5netcdf"  # the GPU bundle has only the second


@contextmanager
def ours(store: Path, **options: str) -> Iterator[xr.DataArray]:
    yield xr.open_dataset(store, engine="xr_backend", chunks={}, **options).t2m


@contextmanager
def zarr_gpu_buffers(store: Path) -> Iterator[xr.DataArray]:
    """xarray would copy these blocks back to the host, so Dask is given the Zarr array itself."""
    import dask.array
    import zarr

    cupy, raw = load_cupy(), xr.open_dataset(store, engine="zarr", mask_and_scale=False).t2m
    with zarr.config.enable_gpu(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Creating a zarr.buffer.gpu")  # for each host decode
        array = zarr.open_array(store, path="t2m", mode="r")
        meta = cupy.empty((0,) * array.ndim, array.dtype)
        data = dask.array.from_array(array, array.shards or array.chunks, asarray=False, meta=meta)
        if "scale_factor" in raw.attrs:
            data = data.map_blocks(partial(_unpack, **raw.attrs), meta=meta.astype("float64"))
        yield raw.copy(data=data)


def _unpack(block, scale_factor, add_offset, _FillValue, **_):
    return load_cupy().where(block == _FillValue, np.nan, block * scale_factor + add_offset)


@contextmanager
def as_cupy(store: Path) -> Iterator[xr.DataArray]:
    import cupy_xarray  # noqa: F401 - it registers the accessor

    field = xr.open_dataset(store, engine=engine_of(store)).t2m
    blocks = next(filter(None, map(field.encoding.get, ("shards", "chunks", "chunksizes"))))
    yield field.chunk(dict(zip(field.dims, blocks, strict=True))).cupy.as_cupy()


def weights(field: xr.DataArray) -> xr.DataArray:
    return np.cos(np.deg2rad(field.lat))


def weighted_by_hand(field: xr.DataArray) -> xr.DataArray:
    lazy = weights(field).chunk()
    on_device = lazy.copy(data=lazy.data.map_blocks(load_cupy().asarray))
    return (field * on_device).sum(MAP) / (field.notnull() * on_device).sum(MAP)


def climatology_without_flox(field: xr.DataArray) -> xr.DataArray:
    with xr.set_options(use_flox=False):
        return field.groupby("time.month").mean()


Work = dict[str, Callable[[xr.DataArray], xr.DataArray]]

AS_USUAL: Work = {
    "load": lambda field: field,
    "weighted": lambda field: field.weighted(weights(field)).mean(MAP),
    "climatology": lambda field: field.groupby("time.month").mean(),
}
# CuPy's own arrays refuse two of those, so they get the nearest thing that they take.
FOR_CUPY: Work = AS_USUAL | {"weighted": weighted_by_hand, "climatology": climatology_without_flox}


@dataclass(frozen=True)
class Reader:
    open: Callable[[Path], AbstractContextManager[xr.DataArray]]
    work: Work
    is_ours: bool = False
    on_device: bool = True
    needs_nvcomp: bool = False
    needs_zarr: bool = False


READERS = {
    "host": Reader(partial(ours, prototype="cupy", decompress="host"), AS_USUAL, is_ours=True),
    "device": Reader(
        partial(ours, prototype="cupy", decompress="device"),
        AS_USUAL,
        is_ours=True,
        needs_nvcomp=True,
    ),
    "numpy": Reader(partial(ours, prototype="numpy"), AS_USUAL, is_ours=True, on_device=False),
    "zarr buffers": Reader(zarr_gpu_buffers, FOR_CUPY, needs_zarr=True),
    "as_cupy": Reader(as_cupy, FOR_CUPY),
}
