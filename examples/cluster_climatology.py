"""A monthly climatology on a Dask cluster, from a store larger than the workers' memory.

    python examples/cluster_climatology.py [--years 12] [--scheduler tcp://...] [--store PATH]

Without --store it writes a synthetic archive to a temporary folder, and checks the result against
the seasonal cycle that it put in. Without --scheduler it starts two small workers here.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
from dask.utils import format_bytes

import xr_backend as xb

try:
    from distributed import Client, LocalCluster
except ModuleNotFoundError:
    sys.exit("This example needs Dask's distributed: pip install distributed")

WORKERS, WORKER_BYTES = 2, 600 * 2**20


def seasonal_cycle(month, lat):
    return 288 - 0.3 * abs(lat) - 0.2 * (lat + 10) * np.cos(np.pi * (month - 1) / 6)


def write_archive(store, years):
    """Daily temperature on a 1 degree grid, packed, in shards of 32 days."""
    time = xr.date_range("1991-01-01", periods=365 * years)
    grid = xr.Dataset(coords={"time": time, "lat": np.arange(-89.5, 90), "lon": np.arange(360.0)})
    month = grid.time.dt.month.chunk(time=32)
    zero = xr.DataArray(da.zeros(360, chunks=-1), dims="lon")
    field = (seasonal_cycle(month, grid.lat) + zero).transpose("time", "lat", "lon")
    archive = grid.assign(t2m=field.assign_attrs(units="K"))
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -32768}
    layout = {"chunks": (8, 90, 90), "shards": (32, 180, 360)}
    xb.to_zarr(archive, store, encoding={"t2m": packing | layout})


def climatology(store, variable="t2m"):
    return xb.open_zarr(store, variables=variable)[variable].groupby("time.month").mean()


def local_cluster(workers=WORKERS, memory=WORKER_BYTES):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=memory,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--store", help="a store that every worker can reach")
    parser.add_argument("--variable", default="t2m")
    parser.add_argument("--scheduler", help="the address of a running cluster; needs --store")
    parser.add_argument("--years", type=int, default=12, help="of the synthetic archive")
    args = parser.parse_args()
    if args.scheduler and not args.store:
        parser.error("--scheduler needs a --store that its workers can reach")

    with ExitStack() as stack:
        store = args.store
        if store is None:
            store = Path(stack.enter_context(tempfile.TemporaryDirectory()), "archive.zarr")
            write_archive(store, args.years)
        stack.enter_context(Client(args.scheduler or stack.enter_context(local_cluster())))

        lazy = climatology(store, args.variable)
        print(xb.explain(lazy))
        with xb.counters() as work:
            monthly = lazy.compute()
        print(f"Decoded {work.chunks_decoded:,} chunks from {format_bytes(work.bytes_read)}.")
        print(monthly.mean(set(monthly.dims) - {"month"}).to_series().round(2).to_string())
        if args.store is None:
            error = abs(monthly - seasonal_cycle(monthly.month, monthly.lat)).max().item()
            print(f"The largest error is {error:.4f} K; packing alone allows 0.005 K.")


if __name__ == "__main__":
    main()
