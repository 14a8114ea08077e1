"""A read that nothing shares gives just the wanted values, and one that is shared is made once."""

import dask
import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests import cases
from xr_backend.graph import tasks


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("unshared")
    return path, cases.write_climate(path).t2m


MAP, CHUNKS = 8 * 12, 8 * 8 * 12  # of one shard: a step, and the chunks that hold it
READS = {
    "alone": (lambda x: [x[3]], [MAP] * 4),
    "twice the same": (lambda x: [x[3] + 1, x[3] * 2], [MAP] * 4),
    "siblings": (lambda x: [x[3] - x[4]], [CHUNKS] * 4),
    "siblings in two results": (lambda x: [x[3], x[4]], [CHUNKS] * 4),
    "only some shared": (lambda x: [x[[3, 40]], x[4]], [MAP] * 4 + [CHUNKS] * 4),
    "one block of three shards": (lambda x: [x[[3, 40, 70]]], [3 * MAP] * 4),
    "joined": (lambda x: [xr.concat([x[3], x[40]], "time").chunk(time=-1)], [MAP] * 8),
    "beside its parent": (lambda x: [x[1:].max(), x.min()], [32 * MAP] * 12),
    "after its parent": (lambda x: [x.min(), x[1:].max()], [32 * MAP] * 12),
}


@pytest.mark.parametrize(("steps", "sizes"), READS.values(), ids=READS)
def test_what_the_reads_give(store, monkeypatch, steps, sizes):
    path, reference = store
    found, read = [], tasks.read_block

    def noting(source, selection, width):
        found.append(selection.size)
        return read(source, selection, width)

    monkeypatch.setattr(tasks, "read_block", noting)
    results = dask.compute(*steps(xb.open_zarr(path).t2m))
    for result, expected in zip(results, steps(reference), strict=True):
        xr.testing.assert_equal(result, expected)
    assert sorted(found) == sizes


def test_a_small_block_of_many_shards_stays_many_tasks(store):
    path, reference = store
    with dask.config.set({"array.chunk-size": 32 * 8 * 12 * 4}):
        points = {dim: xr.DataArray(np.arange(16)) for dim in ("lat", "lon")}
        lazy = xb.open_zarr(path).t2m.isel(points).chunk(-1)
        graph = lazy.data.dask.cull(set(dask.core.flatten(lazy.data.__dask_keys__())))
        assert sum(isinstance(task, tasks.ReadTask) for task in graph.values()) >= 3
        xr.testing.assert_equal(lazy, reference.isel(points))


@pytest.mark.parametrize("fuse", [False, True])
def test_a_graph_that_was_optimized_can_be_again(store, fuse):
    path, reference = store
    with dask.config.set({"optimization.fuse.active": fuse}):
        (once,) = dask.optimize(xb.open_zarr(path).t2m.data[[3, 40], 1:])
        np.testing.assert_array_equal(once[:, 9:] + 1, reference[[3, 40], 10:] + 1)
