"""Plot how six regions of North America warm in a climate model, with one pass over the data.

    pip install iris-sample-data matplotlib netCDF4
    python examples/regions.py

It reads the same model output as demo.py, which credits the data.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from demo import prepare
from matplotlib.figure import Figure

import xr_backend as xb

BOXES = {  # degrees: south, north, west, east
    "Hudson Bay": (52, 60, -95, -77),
    "Pacific Northwest": (42, 52, -125, -115),
    "Great Plains": (33, 49, -104, -96),
    "Northeast": (39, 47, -80, -68),
    "Mexico": (18, 30, -106, -98),
    "Caribbean": (15, 22, -85, -62),
}
BASELINE = ("1961", "1990")
CREDIT = (
    "Data: Met Office Unified Model, A1B scenario, from iris-sample-data. "
    "British Crown copyright, Open Government Licence."
)


def region_masks(field: xr.DataArray) -> xr.DataArray:
    """Weights over (region, latitude, longitude): a cell's area inside a box, and 0 outside."""
    lat, lon = field.latitude, field.longitude - 360
    inside = [
        (lat >= south) & (lat <= north) & (lon >= west) & (lon <= east)
        for south, north, west, east in BOXES.values()
    ]
    masks = xr.concat(inside, "region").assign_coords(region=list(BOXES))
    return masks * np.cos(np.deg2rad(lat))


def regional_series(store: Path) -> xr.DataArray:
    field = xb.open_zarr(store, prototype="auto").air_temperature
    series = xb.apply_masks(field, region_masks(field), how="mean")
    return xb.to_host(series).compute()


def draw(warming: xr.DataArray, picture: Path) -> None:
    figure = Figure(figsize=(9, 5), dpi=110, layout="constrained")
    grid = figure.subplots(2, 3, sharex=True, sharey=True)
    years, smooth = warming.time.dt.year, warming.rolling(time=21, center=True).mean()
    for axes, region in zip(grid.flat, BOXES, strict=True):
        axes.axhline(0, color="#999999", linewidth=0.6)
        axes.plot(years, warming.sel(region=region), color="#e9a27c", linewidth=0.8, label="Yearly")
        axes.plot(years, smooth.sel(region=region), color="#a3261b", label="21-year mean")
        axes.set_title(region, loc="left", size=10)
        axes.spines[["top", "right"]].set_visible(False)
    grid[0, 0].legend(frameon=False, loc="upper left", fontsize=8)
    figure.suptitle("Modelled air temperature by region", x=0.01, ha="left", weight="bold")
    figure.supylabel("Difference from {}-{} (°C)".format(*BASELINE), size=10)
    figure.supxlabel(CREDIT, x=0.01, ha="left", fontsize=7.5, color="#555555")
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--picture", type=Path, default=Path("build/regions.png"), help="the plot")
    picture = parser.parse_args().picture

    with tempfile.TemporaryDirectory() as folder:
        prepare(store := Path(folder, "A1B_north_america.zarr"))
        series = regional_series(store)

    warming = series - series.sel(time=slice(*BASELINE)).mean("time")
    late = warming.sel(time=slice("2070", "2099")).mean("time")
    print("Warming from {}-{} to 2070-2099".format(*BASELINE))
    for region in BOXES:
        print(f"  {region:<18}{late.sel(region=region).item():5.2f} °C")
    draw(warming, picture)
    print(f"Saved the plot as {picture}", CREDIT, sep="\n")


if __name__ == "__main__":
    main()
