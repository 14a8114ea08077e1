"""Map how much North America warms in a climate model, reading its output through xr_backend.

    make demo

The data come with the package iris-sample-data: yearly air temperature from the Met Office Unified
Model under the A1B scenario, and a NEMO ocean field whose edge serves as the coastline. They are
British Crown copyright, 2018, and licensed under the UK's Open Government Licence.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from dask.diagnostics import ProgressBar

import xr_backend as xb

try:
    import iris_sample_data
    import netCDF4  # noqa: F401
    from matplotlib.figure import Figure
except ModuleNotFoundError as error:
    sys.exit(f"{error}. This example needs: pip install iris-sample-data matplotlib netCDF4")

SAMPLES = Path(iris_sample_data.path)
SOURCE = SAMPLES / "A1B_north_america.nc"
OCEAN = SAMPLES / "NEMO" / "nemo_1m_20150101-20150201_grid-T.nc"
PAST, FUTURE = ("1961", "1990"), ("2070", "2099")
PERIODS = "from {}-{} to {}-{}".format(*PAST, *FUTURE)
CREDIT = (
    "Data: Met Office Unified Model, A1B scenario, and a NEMO coastline, from iris-sample-data.\n"
    "British Crown copyright, Open Government Licence."
)


def prepare(store: Path) -> None:
    """Pack the model's output into int16, and store it sharded with `xr-backend convert`."""
    packed = store.with_suffix(".nc")
    packing = {"dtype": "int16", "scale_factor": 0.002, "add_offset": 280.0, "_FillValue": -32768}
    with xr.open_dataset(SOURCE, engine="netcdf4", decode_times=False) as model:
        model.to_netcdf(packed, encoding={"air_temperature": packing})
    layout = ["--chunks", "time=10,latitude=19,longitude=25", "--shards", "time=40"]
    command = [sys.executable, "-m", "xr_backend", "convert", packed, store, *layout]
    subprocess.run(command, check=True)


def compute_warming(store: Path) -> xr.DataArray:
    ds = xr.open_dataset(store, engine="xr_backend", chunks={}, prototype="auto")
    past = ds.air_temperature.sel(time=slice(*PAST)).mean("time")
    future = ds.air_temperature.sel(time=slice(*FUTURE)).mean("time")
    with ProgressBar():
        return (future - past).compute()


def draw(warming: xr.DataArray, mean: float, picture: Path) -> None:
    latitude, longitude = warming.latitude.values, warming.longitude.values - 360
    figure = Figure(figsize=(8, 5.3), dpi=110, layout="constrained")
    axes = figure.subplots()
    levels = np.arange(np.floor(warming.min().item()), np.ceil(warming.max().item()) + 0.1, 0.5)
    shades = axes.contourf(longitude, latitude, warming.values, levels, cmap="YlOrRd")
    figure.colorbar(shades, label="Warming (°C)", ticks=levels[::2], shrink=0.85, pad=0.02)

    with xr.open_dataset(OCEAN, engine="netcdf4") as ocean:
        near = (abs(ocean.nav_lon + 90) < 55) & (abs(ocean.nav_lat - 38) < 28)
        land = np.ma.masked_where(~near.values, ocean.tos[0].isnull().values.astype(float))
        axes.contour(ocean.nav_lon, ocean.nav_lat, land, [0.5], colors="#222222", linewidths=0.8)

    axes.set(xlim=longitude[[0, -1]], ylim=latitude[[0, -1]])
    axes.set_aspect(1 / np.cos(np.deg2rad(latitude.mean())))
    axes.xaxis.set_major_formatter(lambda degrees, _: f"{-degrees:g}°W")
    axes.yaxis.set_major_formatter("{x:g}°N")
    axes.set_title(
        f"Modelled warming {PERIODS}: {mean:.1f} °C on average", loc="left", weight="bold"
    )
    figure.supxlabel(CREDIT, x=0.01, ha="left", fontsize=7.5, color="#555555")
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--picture", type=Path, default=Path("build/demo.png"), help="the map")
    picture = parser.parse_args().picture

    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "A1B_north_america.zarr")
        print(f"Storing {SOURCE.name} as packed, sharded Zarr", flush=True)
        prepare(store)
        print(f"Computing the warming {PERIODS}")
        warming = compute_warming(store)

    on_host = isinstance(warming.data, np.ndarray)
    print("Computed on the", "CPU, with NumPy" if on_host else "GPU, with CuPy")
    warming = xb.to_host(warming)
    mean = warming.weighted(np.cos(np.deg2rad(warming.latitude))).mean().item()
    print(f"Mean warming: {mean:.2f} °C (from {warming.min():.2f} to {warming.max():.2f} by place)")
    draw(warming, mean, picture)
    print(f"Saved the map as {picture}", CREDIT, sep="\n")


if __name__ == "__main__":
    main()
