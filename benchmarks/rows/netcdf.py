"""NetCDF files, beside xarray's two engines for them."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..readers import OURS
from ..row import Row
from ..stores import Field, Store
from .parts import series
from .reads import load, time_mean

PACKED = Field((96, 720, 1440), (24, 180, 360), None, packed=True)
MAPS = Field((1460, 144, 288), (1, 144, 288), None)
SMALL = Field((32, 720, 1440), (8, 12, 12), None)
PLAIN = Field((64, 720, 1440), (), None)


def write(field: Field, count: int, path: Path, **options: Any) -> None:
    dataset = field.for_netcdf()
    path.mkdir()
    for n, steps in enumerate(np.array_split(range(field.shape[0]), count)):
        dataset.isel(time=steps).to_netcdf(path / f"{n:03}.nc", engine="netcdf4", **options)


def files(name: str, field: Field, count: int = 1, **options: Any) -> Store:
    return Store(name, partial(write, field, count, **options), ".files")


def row(store: Store, job: Callable[[xr.Dataset], Any]) -> Row:
    def contender(engine: str, folder: str) -> Callable[[], Any]:
        with tempfile.NamedTemporaryFile() as file:  # so that its imports are done
            xr.DataArray([1]).to_netcdf(file.name, engine="netcdf4")
            xr.open_dataarray(file.name, engine=engine, chunks={}).mean().compute()
        first, *rest = sorted(Path(folder).glob("*.nc"))
        if not rest:
            return lambda: job(xr.open_dataset(first, engine=engine))
        joined = {"engine": engine, "combine": "nested", "concat_dim": "time"}
        return lambda: job(xr.open_mfdataset([first, *rest], **joined))

    engines = [OURS, "netcdf4", *["h5netcdf"] * (store is not CLASSIC)]
    return Row(store, {engine: partial(contender, engine) for engine in engines})


YEARS = files("maps", MAPS, 4)
CLASSIC = files("classic", PLAIN, format="NETCDF3_64BIT", unlimited_dims=["time"])
ROWS = {
    "netcdf-load": row(files("packed", PACKED), load),
    "netcdf-series": row(files("packed", PACKED), series),
    "netcdf-files-mean": row(YEARS, time_mean),
    "netcdf-files-series": row(YEARS, series),
    "netcdf-many-files": row(files("weeks", MAPS, 200), time_mean),
    "netcdf-small": row(files("small", SMALL), load),
    "netcdf-plain-load": row(files("plain", PLAIN), load),
    "netcdf-plain-series": row(files("plain", PLAIN), series),
    "netcdf-classic-load": row(CLASSIC, load),
}
