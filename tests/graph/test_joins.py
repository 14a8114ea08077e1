"""Joining one store at a time needs a call stack that does not grow with their number."""

import inspect
import pickle
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import xarray as xr
import zarr
from dask.tokenize import tokenize

import xr_backend as xb

VALUES = np.arange(3600.0).reshape(60, 60)


@pytest.fixture(scope="module")
def array(tmp_path_factory):
    path = tmp_path_factory.mktemp("joins")
    zarr.create_array(path, data=VALUES, chunks=(30, 30))
    return xb.open_array(path)


@contextmanager
def spare_frames(count):
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + count)
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)


def test_joining_and_sorting_stays_narrow(array):
    days = np.random.default_rng(0).permutation(60)
    parts = [xr.DataArray(array.to_dask()[[day], :2], {"t": [day]}, ("t", "x")) for day in days]
    joined = xr.concat(parts[:2], "t").sortby("t").copy()
    joined.compute()  # imports need frames too
    with spare_frames(100):
        for part in parts[2:]:
            joined = xr.concat([part, joined], "t").sortby("t")
        sent = pickle.loads(pickle.dumps(joined))
        assert tokenize(sent) == tokenize(joined)
        np.testing.assert_array_equal(sent.values, VALUES[:, :2])
        assert xb.explain(sent[7]).chunks == 1
        sums = xb.apply_masks(sent, xr.DataArray([1, 2], dims="x"))
        np.testing.assert_array_equal(sums.values, VALUES[:, :2] @ [1, 2])


def test_joining_along_each_axis_in_turn(array):
    whole = array.to_dask()
    joined = whole[:1, :1]
    with spare_frames(150):
        for n in range(1, 20):
            joined = np.concatenate([joined, whole[n : n + 1, :n]], 0)
            joined = np.concatenate([joined, whole[: n + 1, n : n + 1]], 1)
        values = pickle.loads(pickle.dumps(joined)).compute(scheduler="synchronous")
    np.testing.assert_array_equal(values, VALUES[:20, :20])
