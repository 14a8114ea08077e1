"""Write the small store that the README and the docs read: a year of made-up daily temperatures.

    python examples/sample_store.py [era.zarr]

It needs only xr_backend. With the extra "netcdf", the same values also go to era.nc.
"""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import xarray as xr

import xr_backend as xb

PACKING = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -32768}
LAYOUT = {"chunks": (32, 45, 60), "shards": (96, 90, 180)}


def make_up() -> xr.Dataset:
    """Warm tropics, seasons and noise, on a grid of 2 degrees."""
    time = xr.date_range("2020-01-01", "2020-12-31")
    ds = xr.Dataset(coords={"time": time, "lat": np.arange(-89.0, 90, 2)})
    ds.coords["lon"] = np.arange(0.0, 360, 2)
    north, season = np.deg2rad(ds.lat), np.cos(2 * np.pi * (ds.time.dt.dayofyear - 15) / 366)
    climate = 250 + 50 * np.cos(north) - (2 + 12 * np.sin(north)) * season
    noise = np.random.default_rng(0).normal(0, 2, tuple(ds.sizes.values()))
    ds["t2m"] = xr.DataArray(noise, dims=tuple(ds.sizes)) + climate
    ds.t2m.attrs = {"long_name": "Made-up air temperature", "units": "K"}
    return ds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("store", nargs="?", type=Path, default="era.zarr", help="a new folder")
    store = parser.parse_args().store
    if store.exists():
        sys.exit(f"{store} exists already. Remove it, or name another folder.")
    xb.to_zarr(make_up(), store, encoding={"t2m": PACKING | LAYOUT})
    print(f"Wrote made-up temperatures to {store}. To see its layout: xr-backend info {store}")
    if find_spec("h5netcdf") and not (file := store.with_suffix(".nc")).exists():
        storage = {"chunksizes": LAYOUT["chunks"], "zlib": True, "shuffle": True}
        make_up().to_netcdf(file, engine="h5netcdf", encoding={"t2m": PACKING | storage})
        print(f"Wrote the same to {file}.")


if __name__ == "__main__":
    main()
