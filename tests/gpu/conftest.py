import os

import numpy as np
import pytest
import xarray as xr
from zarr.codecs import Crc32cCodec, ZstdCodec

from tests.device import DECOMPRESS
from xr_backend.read.cuda import decompress, upload

PACKING = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -32768}


@pytest.fixture(params=DECOMPRESS)
def where(request, cupy):
    """Each value of `decompress=`."""
    return request.param


@pytest.fixture
def small_batches(monkeypatch):
    """Gives a function that makes a small read take many batches, as a large one does."""

    def shrink(size):
        monkeypatch.setattr(upload, "BATCH_BYTES", size)
        monkeypatch.setattr(decompress, "BATCH_BYTES", size)

    return shrink


@pytest.fixture(scope="session")
def packed(tmp_path_factory):
    """A store of 8 shards of int16 with a mask, and its values as zarr-python reads them."""
    path = tmp_path_factory.mktemp("packed")
    values = np.random.default_rng(0).normal(280, 2, (32, 64, 128))
    values[:, 10:20, 30:50] = np.nan
    layout = {"chunks": (4, 32, 32), "shards": (8, 64, 64)}
    encoding = {**layout, **PACKING, "compressors": [ZstdCodec(), Crc32cCodec()]}
    dataset = xr.Dataset({"t2m": (("time", "lat", "lon"), values)})
    dataset.to_zarr(path, consolidated=False, encoding={"t2m": encoding})
    for file in path.rglob("*"):  # chunk_cache keeps nothing of a file that has only just changed
        os.utime(file, (1e9, 1e9))
    return path, xr.load_dataset(path, engine="zarr", consolidated=False).t2m.values


def open_field(path, **keywords):
    keywords = {"prototype": "cupy", "consolidated": False, "cache": False, **keywords}
    return xr.open_dataset(path, engine="xr_backend", **keywords).t2m


@pytest.fixture
def fresh_warnings(cupy, monkeypatch):
    """As if no function had yet been said to run on the host."""
    from xr_backend.memory.device_array import departures

    monkeypatch.setattr(departures, "_said", set())
