"""Analyses as people write them: selections after arithmetic, and reductions of all kinds."""

from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec

from ..row import reading
from ..stores import FIELDS, FULL, STORES, Field, Store
from . import shapes
from .reads import describe, stations, time_mean

YEARS = Store(
    "years", Field((1461, 180, 360), (30, 90, 90), (120, 180, 360), BloscCodec(cname="lz4"))
)
MAPS = Store("maps-v2", shapes.FIELDS["maps-v2"])


def write_long(path: Path) -> None:
    """The metadata of an hourly archive: 30 variables, with a chunk for each of 300,000 steps."""
    shape = {"time": 300_000, "lat": 721, "lon": 1440}
    maps = tuple(shape), da.empty(tuple(shape.values()), dtype="float32", chunks=-1)
    encoding = {f"v{n:02}": {"chunks": (1, 721, 1440)} for n in range(30)}
    dataset = xr.Dataset(dict.fromkeys(encoding, maps), {d: np.arange(n) for d, n in shape.items()})
    dataset.to_zarr(path, encoding=encoding, zarr_format=2, compute=False)
    zarr.consolidate_metadata(path)


def write_winds(path: Path) -> None:
    """Two variables, of which one is the other upside down."""
    field = replace(FIELDS["zstd"], shape=(64, *FULL[1:]))
    u = field.dataset().t2m - 270
    encoding = {"chunks": field.chunks, "shards": field.shards, "compressors": [field.compressor]}
    winds = xr.Dataset({"u": u, "v": u.copy(data=u.values[:, ::-1])})
    winds.to_zarr(path, encoding=dict.fromkeys(winds, encoding), consolidated=True)


def strongest_wind(ds: xr.Dataset) -> np.ndarray:
    return np.hypot(ds.u, ds.v).sel(lat=slice(35, 60), lon=slice(10, 40)).max("time").values


def celsius_stations(ds: xr.Dataset) -> np.ndarray:
    return stations(ds - 273.15).values


def ratio_stations(ds: xr.Dataset) -> np.ndarray:
    return stations(ds / ds.mean("time")).values


def weighted_mean(ds: xr.Dataset) -> np.ndarray:
    return ds.t2m.weighted(np.cos(np.deg2rad(ds.lat))).mean(("lat", "lon")).values


def deviation(ds: xr.Dataset) -> np.ndarray:
    return ds.t2m.std("time").values


def extremes(ds: xr.Dataset) -> np.ndarray:
    return (ds.t2m.max("time") - ds.t2m.min("time")).values


def frost_days(ds: xr.Dataset) -> np.ndarray:
    return (ds.t2m < 273.155).sum("time").values


def climatology(ds: xr.Dataset) -> np.ndarray:
    return ds.t2m.groupby("time.month").mean().values


def monthly(ds: xr.Dataset) -> np.ndarray:
    return ds.t2m.resample(time="MS").mean().values


ROWS = {
    name: reading(store, job, dask=True)
    for name, (store, job) in {
        "late-stations": (STORES["zstd"], celsius_stations),
        "late-wind": (Store("winds", write_winds), strongest_wind),
        "late-anomaly": (STORES["zstd"], ratio_stations),
        "reduce-weighted": (STORES["packed"], weighted_mean),
        "reduce-std": (STORES["packed"], deviation),
        "reduce-extremes": (STORES["blosc"], extremes),
        "reduce-count": (STORES["packed"], frost_days),
        "reduce-climatology": (YEARS, climatology),
        "reduce-resample": (YEARS, monthly),
        "reduce-maps": (MAPS, time_mean),
        "open-long": (Store("long", write_long), describe),
    }.items()
}
