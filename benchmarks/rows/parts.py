"""Take far less than a chunk, from layouts that public archives have."""

import numpy as np
import xarray as xr

from ..row import reading
from ..stores import LZ4, STORES, Field, Store

LEVELS = Store("all-levels", Field((16, 37, 360, 720), (1, 37, 360, 720), None, LZ4, zarr_format=2))


def level(ds: xr.Dataset) -> np.ndarray:
    return ds.t2m.isel(level=21).values


def thickness(ds: xr.Dataset) -> np.ndarray:
    return (ds.t2m.isel(level=21) - ds.t2m.isel(level=30)).values


def level_region(ds: xr.Dataset) -> np.ndarray:
    return ds.t2m.isel(level=21).sel(lat=slice(35, 60), lon=slice(10, 40)).values


def series(ds: xr.Dataset) -> np.ndarray:
    return ds.t2m.sel(lat=52, lon=13, method="nearest").values


def patches(ds: xr.Dataset) -> np.ndarray:
    """As a training loop draws them."""
    corners = np.random.default_rng(2).integers(0, np.subtract(ds.t2m.shape, (0, 64, 64)), (256, 3))
    return np.stack([ds.t2m[t, y : y + 64, x : x + 64].values for t, y, x in corners])


ROWS = {
    "part-level": reading(LEVELS, level, dask=True),
    "part-two-levels": reading(LEVELS, thickness, dask=True),
    "part-series": reading(STORES["v2"], series, dask=False),
    "part-samples": reading(STORES["v2"], patches, dask=False),
    "part-http-region": reading(LEVELS, level_region, dask=True, remote=True),
}
