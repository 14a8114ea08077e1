"""Ten times the work takes about ten times the calls, and ten times the memory."""

import cProfile
import tracemalloc

import dask
import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests.catalog.samples import LITTLE, shard
from tests.faults.conftest import PACKING, array_document, open_ours, write_group


def variables(path, count):
    write_group(
        path, {f"v{n}": array_document((4,), (4,), attributes=PACKING) for n in range(count)}
    )
    return lambda: open_ours(path, chunks={}).compute()


def shards(path, count):
    write_group(path, {"v": array_document((count,), (1,))})
    return lambda: (open_ours(path, chunks={}).compute(), xb.verify(path))


def inner_chunks(path, count):
    size = 100 * count
    write_group(path, {"v": array_document((size,), (size,), [shard((1,), [LITTLE])])})
    xb.open_array(path, "v", mode="r+")[...] = 1
    return lambda: open_ours(path).load()


def scattered(path, count, pointwise=False):
    write_group(path, {"v": array_document((4000, 4), (1000, 4), [shard((1, 4), [LITTLE])])})
    rows = np.random.default_rng(0).integers(0, 4000, 100 * count)
    key = tuple(xr.DataArray(each, dims="p") for each in (rows, rows % 4)) if pointwise else rows
    return lambda: open_ours(path, chunks={}).v[key].compute()


def points(path, count):
    return scattered(path, count, pointwise=True)


def cost(run):
    profile = cProfile.Profile()
    tracemalloc.start()
    try:
        profile.runcall(run)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return np.array([sum(entry.callcount for entry in profile.getstats()), peak])


@pytest.mark.parametrize("make", [variables, shards, inner_chunks, scattered, points])
def test_tenfold(tmp_path, make):
    small, large = (make(tmp_path / str(count), count) for count in (10, 100))
    with dask.config.set(scheduler="synchronous"):
        small()
        assert (cost(large) <= 11 * cost(small)).all()
