"""The public calls, when xarray chunks with the dask-array package."""

import importlib.util
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb

VALUES = np.arange(48.0).reshape(8, 6)


def check_on_the_host(store):
    from dask_array import Array

    for chunks in ({}, -1, "auto", {"time": 4}):
        t = xb.open_zarr(store, chunks=chunks).t
        assert isinstance(t.data, Array)
        np.testing.assert_array_equal(t[::-3, [4, 1]], VALUES[::-3, [4, 1]])

    t = xb.open_zarr(store).t
    assert isinstance(xb.to_host(t + 1).data, Array)
    np.testing.assert_array_equal(xb.to_host(t + 1), VALUES + 1)

    mask = xr.DataArray(np.arange(6) >= 3, dims="x")
    lazy, loaded = xb.open_zarr(store, chunks=None).t, t.compute()
    for data, chunks in ((t, 4), (t[2:5], 2), (t + 1, 4), (t[[7, 0]].T, 2), (lazy, 4), (loaded, 0)):
        sums = xb.apply_masks(data, mask)
        assert isinstance(sums.data, Array)
        with xb.counters() as counted:
            values = sums.values
        assert counted.chunks_decoded == xb.explain(sums).chunks == chunks
        np.testing.assert_array_equal(values, data.compute()[{"x": slice(3, 6)}].sum("x"))
    np.testing.assert_array_equal(t.sum("x") - xb.apply_masks(t, mask), VALUES[:, :3].sum(1))

    for data, chunks in ((t, 8), (t.mean("x"), 8), ((t * 2 + 1)[0, :3], 1), (t.to_dataset(), 8)):
        with xb.counters() as counted:
            data.compute()
        assert counted.chunks_decoded == xb.explain(data).chunks == chunks
    assert xb.explain(t.data).bytes_wanted == VALUES.nbytes

    for inline in (False, True):
        dataset = xb.open_zarr(store, inline_array=inline)
        assert xb.explain(dataset.isel(time=slice(2)) + 1).chunks == 2
        with pytest.raises(xb.errors.UnsupportedError, match="still to be read"):
            xb.to_zarr(dataset.isel(time=slice(2)) + 1, store, mode="w")


def check_on_the_device(store):
    import cupy
    from dask_array import Array

    t = xb.open_zarr(store).t
    with xb.counters() as counted:
        moved = [xb.to_device(t), xb.to_device(t + 0), xb.open_zarr(store, prototype="cupy").t]
    assert counted.chunks_decoded == 0
    for each in moved:
        assert isinstance(each.data, Array)
        assert isinstance((each + 1)[2:].compute().data, cupy.ndarray)
        back = xb.to_host(each[2:] + 1).compute().data
        assert isinstance(back, np.ndarray)
        np.testing.assert_array_equal(back, VALUES[2:] + 1)
        sums = xb.apply_masks(each, xr.DataArray(np.ones(6), dims="x")).compute().data
        np.testing.assert_array_equal(sums.get(), VALUES.sum(1))
        assert xb.explain(each).chunks == 8
    for each in (t, t.data + 0, *moved):
        np.testing.assert_array_equal(xb.MultiArray.split(each, [0]).gather(), VALUES)


@pytest.fixture(scope="module")
def registered():
    """A process of its own, since registering cannot be undone."""
    if not importlib.util.find_spec("dask_array"):
        pytest.skip("needs dask-array")
    start = "import tests.device, dask_array.xarray; dask_array.xarray.register()"
    with ProcessPoolExecutor(1, get_context("spawn"), exec, (start, {})) as process:
        yield process


@pytest.mark.parametrize(
    "check", [check_on_the_host, pytest.param(check_on_the_device, marks=pytest.mark.gpu)]
)
def test_same_answers(registered, tmp_path, check):
    dataset = xr.Dataset({"t": (("time", "x"), VALUES)})
    xb.to_zarr(dataset, tmp_path, encoding={"t": {"chunks": (2, 3), "shards": (2, 3)}})
    registered.submit(check, tmp_path).result()
