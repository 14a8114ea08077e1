"""Open a store, then do one thing that analysts do with it."""

from functools import partial

import numpy as np
import xarray as xr

from ..limit import Select, decode, decode_and_fill
from ..row import Row, reading
from ..stores import MANY, STORES


def load(ds: xr.Dataset) -> np.ndarray:
    return ds.t2m.values


def time_mean(ds: xr.Dataset) -> np.ndarray:
    return ds.t2m.mean("time").values


def weekday_means(ds: xr.Dataset) -> np.ndarray:
    """Seven selections that each touch every chunk: narrowing reads must not repeat them."""
    with xr.set_options(use_flox=False):
        return ds.t2m.groupby("time.dayofweek").mean().values


def stations(ds: xr.Dataset) -> xr.DataArray:
    rng = np.random.default_rng(1)
    lat = xr.DataArray(rng.uniform(-80, 80, 12), dims="station")
    lon = xr.DataArray(rng.uniform(0, 359, 12), dims="station")
    return ds.t2m.sel(lat=lat, lon=lon, method="nearest")


def region(ds: xr.Dataset) -> xr.DataArray:
    season = ds.t2m.sel(time=slice("2020-01-15", "2020-04-15"))
    return season.sel(lat=slice(35, 60)).sel(lon=slice(10, 40))


def region_mean(ds: xr.Dataset) -> np.ndarray:
    return region(ds).mean(("lat", "lon")).values


def month_starts(ds: xr.Dataset) -> xr.DataArray:
    return ds.t2m.sel(time=ds.time.dt.day == 1)


def picking(select: Select, *, dask: bool = True, remote: bool = False) -> Row:
    limit = None if remote else partial(decode_and_fill, select=select)
    return reading(
        STORES["zstd"], lambda ds: select(ds).values, dask=dask, limit=limit, remote=remote
    )


def describe(ds: xr.Dataset) -> np.ndarray:
    return np.array([len(ds.data_vars), ds.nbytes, *ds.time.values])


ROWS = {
    **{
        f"load-{name}": reading(store, load, dask=False, limit=decode_and_fill)
        for name, store in STORES.items()
    },
    **{
        f"mean-{name}": reading(STORES[name], time_mean, dask=True, limit=decode)
        for name in ("zstd", "packed", "small")
    },
    "mean-groups": reading(STORES["zstd"], weekday_means, dask=True, limit=decode),
    "pick-stations": picking(stations),
    "pick-region": reading(
        STORES["packed"], region_mean, dask=True, limit=partial(decode, select=region)
    ),
    "pick-days": picking(month_starts),
    "pick-stations-nodask": picking(stations, dask=False),
    "open-many": reading(MANY, describe, dask=True),
    "http-mean": reading(STORES["packed"], time_mean, dask=True, remote=True),
    "http-stations": picking(stations, remote=True),
}
