"""An area-weighted monthly climatology and anomaly that stay on the GPU from store to result.

    python examples/gpu_anomaly.py                     # on made-up data
    python examples/gpu_anomaly.py era5.zarr t2m       # on a variable over (time, lat, lon)

It needs a GPU and CuPy: pip install ".[cuda13]", or ".[cuda12]". Values are uploaded still packed,
and only the two results are downloaded.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import xr_backend as xb


def analyse(field: xr.DataArray) -> xr.Dataset:
    """The area mean of each month's climatology, and of each time's departure from it. Lazy."""
    time, lat, lon = field.dims
    # Chunked, so that it too is lazy: Dask would download a CuPy array to give it a name.
    weights = xb.to_device(np.cos(np.deg2rad(field[lat])).chunk())

    def area_mean(values: xr.DataArray) -> xr.DataArray:
        # DataArray.weighted does not work on CuPy.
        return (values * weights).sum([lat, lon]) / (values.notnull() * weights).sum([lat, lon])

    with xr.set_options(use_flox=False):  # nor does flox
        climatology = field.groupby(f"{time}.month").mean()
        anomaly = field.groupby(f"{time}.month") - climatology
    anomaly = anomaly.drop_vars("month")
    return xr.Dataset({"climatology": area_mean(climatology), "anomaly": area_mean(anomaly)})


def make_up(store: Path, years: int = 4) -> None:
    """Store monthly temperatures with seasons, a trend of 0.3 K a year, noise and a gap."""
    time = xr.date_range("2001-01-01", periods=12 * years, freq="MS")
    lat, lon = np.linspace(-87.5, 87.5, 36), np.arange(0, 360, 5.0)
    year, north = np.arange(len(time))[:, None, None] / 12, np.deg2rad(lat)[:, None]
    values = 250 + 50 * np.cos(north) - 12 * np.sin(north) * np.cos(2 * np.pi * year) + 0.3 * year
    values = values + np.random.default_rng(0).normal(0, 1, (len(time), len(lat), len(lon)))
    values[:, 20:26, 10:30] = np.nan
    encoding = {"chunks": (6, 18, 36), "shards": (24, 36, 72), "dtype": "int16"}
    encoding |= {"scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -32768}
    coords = {"time": time, "lat": lat, "lon": lon}
    dataset = xr.Dataset({"t2m": (tuple(coords), values, {"units": "K"})}, coords)
    xb.to_zarr(dataset, store, encoding={"t2m": encoding})


def run(store: str | Path, variable: str) -> None:
    dataset = xr.open_dataset(store, engine="xr_backend", chunks={}, prototype="cupy")
    with xb.counters() as counted:
        result = xb.to_host(analyse(dataset[variable]).compute())
    print("Climatology by month:", result.climatology.values.round(2))
    yearly = result.anomaly.groupby(f"{result.anomaly.dims[0]}.year").mean()
    for year, anomaly in zip(yearly.year.values, yearly.values, strict=True):
        print(f"Anomaly in {year}: {anomaly:+.2f}")
    print(f"{counted.uploads} uploads, {counted.downloads} downloads")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("store", nargs="?", help="a Zarr store's path or URL")
    parser.add_argument("variable", nargs="?", default="t2m")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if (store := arguments.store) is None:
            make_up(store := Path(folder, "made_up.zarr"))
        try:
            run(store, arguments.variable)
        except xb.errors.XrBackendError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
