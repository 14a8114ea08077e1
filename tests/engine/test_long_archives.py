"""Opening goes through the blocks of an axis once, however many variables lie along it."""

import dask.array as da
import pytest
import xarray as xr
from xarray.namedarray.daskmanager import DaskManager

from xr_backend.graph import chunks as blocks

STEPS = 5000


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive")
    maps = ("time", "y", "x"), da.empty((STEPS, 90, 180), chunks=-1)
    levels = ("time", "z", "y", "x"), da.empty((STEPS, 3, 90, 180), chunks=-1, dtype="f4")
    variables = {f"v{n}": levels if n % 5 == 4 else maps for n in range(20)}
    encoding = {name: {"chunks": (1, *data.shape[1:])} for name, (_, data) in variables.items()}
    encoding["v0"]["chunks"] = (2, 90, 180)
    xr.Dataset(variables).to_zarr(path, encoding=encoding, zarr_format=2, compute=False)
    return path


@pytest.mark.parametrize(
    "chunks", [{}, {"time": 24}, "auto", {"time": "auto", "y": -1}, -1], ids=str
)
def test_variables_that_are_alike_share_their_blocks(archive, chunks, monkeypatch):
    calls, own = [], DaskManager.normalize_chunks
    monkeypatch.setattr(
        DaskManager, "normalize_chunks", lambda *a, **k: calls.append(1) or own(*a, **k)
    )
    blocks._summary.cache_clear()
    ours = xr.open_dataset(archive, engine="xr_backend", chunks=chunks)
    assert len(calls) == 3
    assert blocks._summary.cache_info().misses <= 10
    assert ours.v1.chunks[0] is ours.v18.chunks[0]
    theirs = xr.open_dataset(archive, engine="zarr", chunks=chunks)
    assert [each.chunks for each in ours.values()] == [each.chunks for each in theirs.values()]
