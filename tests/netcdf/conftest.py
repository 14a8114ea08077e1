import netCDF4
import numpy as np
import pytest
import xarray as xr

DIMS, SHAPE, CHUNKS = ("time", "lat", "lon"), (7, 9, 11), (3, 4, 5)
VALUES = np.random.default_rng(1).normal(280, 10, SHAPE).astype("f4")
PACKING = {"dtype": "i2", "scale_factor": np.float32(0.01), "add_offset": np.float32(270)}
LAYOUTS = {
    "deflated": {"encoding": {"zlib": True, "complevel": 1, "chunksizes": (5, 30, 50)}},
    "maps": {"encoding": {"chunksizes": (1, 90, 161)}, "unlimited_dims": ["time"]},
    "contiguous": {"encoding": {}},
    "classic": {"encoding": {}, "format": "NETCDF3_64BIT"},
    "records": {"encoding": {}, "format": "NETCDF3_CLASSIC", "unlimited_dims": ["time"]},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.nc"


def create(path, format="NETCDF4", unlimited=False):
    """An open file with three dimensions and their coordinates."""
    file = netCDF4.Dataset(path, "w", format=format)
    for dim, size in zip(DIMS, SHAPE, strict=True):
        file.createDimension(dim, None if unlimited and dim == "time" else size)
        file.createVariable(dim, "f8", (dim,))[:] = np.arange(size)
    return file


def opened(source, **keywords):
    return xr.open_dataset(source, engine="xr_backend", **keywords)


def write_weather(path, layout, days=61):
    """A float and a packed variable, of a few MB. Gives them as netCDF4 reads them."""
    values = np.random.default_rng(days).normal(280, 9, (2, days, 90, 161))
    values[:, :, 10:20, 30:50] = np.nan
    coords = {"time": xr.date_range("2001-01-01", periods=days), "lat": np.arange(-89.0, 90, 2)}
    dataset = xr.Dataset({"t": (DIMS, values[0].astype("f4")), "p": (DIMS, values[1])}, coords)
    options = dict(LAYOUTS[layout])
    storage = options.pop("encoding")
    encoding = {"t": storage, "p": storage | PACKING | {"_FillValue": -32768}}
    dataset.to_netcdf(path, engine="netcdf4", encoding=encoding, **options)
    return xr.load_dataset(path, engine="netcdf4")


@pytest.fixture(scope="session", params=LAYOUTS)
def weather(request, tmp_path_factory):
    """The path of such a file in each layout, and its content."""
    path = tmp_path_factory.mktemp(request.param) / "weather.nc"
    return path, write_weather(path, request.param)
