"""Independent readers of what we write, and a small dataset to write."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.cases import assert_same_bits

LAYOUT = {"chunks": (2, 3, 4), "shards": (4, 6, 8)}
PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}


def weather(days=12, start="2020-01-01", freq="D"):
    values = np.random.default_rng(days).normal(280, 10, (days, 9, 10))
    coords = {"time": xr.date_range(start, periods=days, freq=freq), "lat": np.arange(9.0)}
    return xr.Dataset({"t": (("time", "lat", "lon"), values, {"units": "K"})}, coords, {"by": "us"})


def by_tensorstore(path, zarr_format=3):
    spec = {"driver": "zarr3" if zarr_format == 3 else "zarr", "kvstore": f"file://{path}/"}
    return pytest.importorskip("tensorstore").open(spec).result().read().result()


def assert_stored(path, expected):
    """Every reader sees this dataset, with and without the consolidated metadata."""
    with warnings.catch_warnings(action="ignore"):
        for engine, consolidated in [("zarr", True), ("xr_backend", False)]:
            found = xr.load_dataset(path, engine=engine, consolidated=consolidated)
            xr.testing.assert_identical(found, expected)
        for name, array in zarr.open_group(path, mode="r").arrays():
            if array.dtype.kind in "biufc" and array.size:
                assert_same_bits(by_tensorstore(Path(path, name)), array[...])


def files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}
