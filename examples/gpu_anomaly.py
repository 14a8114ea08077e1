"""An area-weighted monthly climatology and anomaly, in ordinary xarray, on a GPU.

    python examples/gpu_anomaly.py                     # on demo.py's NetCDF file, read in place
    python examples/gpu_anomaly.py era5.zarr t2m       # on a variable over (time, lat, lon)
    python examples/gpu_anomaly.py --workers 2         # on a cluster
    python examples/gpu_anomaly.py --prototype numpy   # without a GPU

It needs a GPU and CuPy: pip install ".[cuda13,netcdf]", or ".[cuda12,netcdf]". Packed values are
uploaded as they are, and only the two results are downloaded.
"""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import xarray as xr

import xr_backend as xb


def analyse(field: xr.DataArray) -> xr.Dataset:
    """The area mean of each month's climatology, and of each time's departure from it. Lazy."""
    time, lat, lon = field.dims
    months = field.groupby(f"{time}.month")
    climatology = months.mean()
    anomaly = (months - climatology).drop_vars("month")
    maps = xr.Dataset({"climatology": climatology, "anomaly": anomaly})
    return maps.weighted(np.cos(np.deg2rad(field[lat].astype(float)))).mean([lat, lon])


def run(store: str | Path, variable: str, prototype: str) -> None:
    field = xr.open_dataset(store, engine="xr_backend", chunks={}, prototype=prototype)[variable]
    result = analyse(field).compute()
    print("Climatology by month:", result.climatology.values.round(2))
    decades = (field[field.dims[0]].dt.year // 10 * 10).rename("decade")
    for decade, anomaly in result.anomaly.groupby(decades).mean().to_series().items():
        print(f"Anomaly in the {decade}s: {anomaly:+.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("store", nargs="?", help="the path or URL of a Zarr store or a NetCDF file")
    parser.add_argument("variable", nargs="?", default="t2m")
    parser.add_argument("--prototype", default="cupy")
    parser.add_argument("--workers", type=int, help="start a cluster of this many processes")
    args = parser.parse_args()
    with ExitStack() as stack:
        store, variable = args.store, args.variable
        if store is None:
            from demo import CREDIT, SOURCE

            store, variable = SOURCE, "air_temperature"
            print(CREDIT)
        if args.workers:
            from distributed import Client

            local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            stack.enter_context(Client(n_workers=args.workers, **local))
        try:
            with xb.counters() as counted:
                run(store, variable, args.prototype)
        except xb.errors.XrBackendError as error:
            sys.exit(str(error))
        print(f"{counted.uploads} uploads, {counted.downloads} downloads")


if __name__ == "__main__":
    main()
