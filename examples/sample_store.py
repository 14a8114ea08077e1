"""Write the small samples that the README and the docs read: made-up daily temperatures.

    python examples/sample_store.py [era.zarr]

    era.zarr      the year 2020, packed, in sharded Zarr v3
    archive.zarr  its first quarter, laid out like a public archive: Zarr v2, one map in each chunk
    era.nc        the year as one NetCDF file
    monthly/      the first quarter as a NetCDF file for each month

It needs only xr_backend, and for the last two its extra "netcdf". What exists is left alone.
"""

import argparse
import json
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import xarray as xr
from numcodecs import Blosc

import xr_backend as xb

PACKING = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -32768}
LAYOUT = {"chunks": (32, 45, 60), "shards": (96, 90, 180)}
QUARTER = slice("2020-01", "2020-03")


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


def write_store(ds: xr.Dataset, store: Path) -> None:
    xb.to_zarr(ds, store, encoding={"t2m": PACKING | LAYOUT})


def write_archive(ds: xr.Dataset, store: Path) -> None:
    """xb.to_zarr creates only Zarr v3, so the files of this v2 store are written one by one."""
    ds = ds.sel(time=QUARTER).astype("float32")
    ds["time"] = "time", np.arange(ds.sizes["time"]), {"units": "days since 2020-01-01"}
    blosc = Blosc("lz4", shuffle=Blosc.SHUFFLE)
    metadata = {".zgroup": {"zarr_format": 2}, ".zattrs": {}}
    for name, variable in ds.variables.items():
        chunks = np.split(variable.values, len(variable) if name == "t2m" else 1)
        (store / name).mkdir(parents=True)
        for index, chunk in enumerate(chunks):
            key = str(index) + ".0" * (chunk.ndim - 1)
            (store / name / key).write_bytes(blosc.encode(np.ascontiguousarray(chunk)))
        metadata[f"{name}/.zattrs"] = variable.attrs | {"_ARRAY_DIMENSIONS": variable.dims}
        metadata[f"{name}/.zarray"] = {
            "zarr_format": 2,
            "shape": variable.shape,
            "chunks": chunks[0].shape,
            "dtype": variable.dtype.str,
            "order": "C",
            "compressor": blosc.get_config(),
            "filters": None,
            "fill_value": "NaN" if variable.dtype.kind == "f" else None,
        }
    consolidated = {"zarr_consolidated_format": 1, "metadata": metadata}
    for key, document in (metadata | {".zmetadata": consolidated}).items():
        (store / key).write_text(json.dumps(document, indent=2))


def write_file(ds: xr.Dataset, file: Path) -> None:
    chunks = tuple(map(min, LAYOUT["chunks"], ds.t2m.shape))
    storage = {"chunksizes": chunks, "zlib": True, "shuffle": True}
    ds.to_netcdf(file, engine="h5netcdf", encoding={"t2m": PACKING | storage})


def write_months(ds: xr.Dataset, folder: Path) -> None:
    folder.mkdir()
    for month, days in ds.sel(time=QUARTER).groupby("time.month"):
        write_file(days, folder / f"2020-{month:02}.nc")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("store", nargs="?", type=Path, default="era.zarr", help="a new folder")
    store = parser.parse_args().store
    samples = [(store, write_store), (store.with_name("archive.zarr"), write_archive)]
    if find_spec("h5netcdf") and find_spec("h5py"):
        samples.append((store.with_suffix(".nc"), write_file))
        samples.append((store.with_name("monthly"), write_months))
    else:
        print('For the NetCDF samples too, run this again after: pip install ".[netcdf]"')
    ds = make_up()
    for path, write in samples:
        if path.exists():
            print(f"{path} exists already, and is left alone.", file=sys.stderr)
        else:
            write(ds, path)
            print(f"Wrote made-up temperatures to {path}")
    print(f"To see a layout: xr-backend info {store}")


if __name__ == "__main__":
    main()
