"""The cluster example, on a store larger than its workers' memory, and with a worker killed."""

import os
import signal
import time

import pytest
import xarray as xr
from distributed import Client

import xr_backend as xb
from examples import cluster_climatology as example

YEARS, MEMORY = 7, 500 * 2**20


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "archive.zarr"
    example.write_archive(path, YEARS)
    return path


@pytest.fixture(scope="module")
def small_cluster():
    with (
        example.local_cluster(2, MEMORY) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def check(monthly):
    expected = example.seasonal_cycle(monthly.month, monthly.lat).broadcast_like(monthly)
    xr.testing.assert_allclose(monthly, expected, rtol=0, atol=0.00501)


def test_a_store_larger_than_memory(store, small_cluster):
    assert xb.open_zarr(store).t2m.nbytes > 2 * MEMORY
    with xr.set_options(use_flox=False):
        lazy = example.climatology(store)
    with xb.counters() as counted:
        check(lazy.compute(scheduler=small_cluster))
    assert counted.chunks_decoded == xb.explain(xb.open_zarr(store)).chunks


def test_a_worker_killed_halfway(store, small_cluster):
    lazy = example.climatology(store)
    victim = next(iter(small_cluster.run(os.getpid).values()))
    half = xb.explain(lazy).chunks // 2
    with xb.counters() as counted:
        future = small_cluster.compute(lazy)
        while counted.chunks_decoded < half and not future.done():
            time.sleep(0.02)
        assert not future.done()
        os.kill(victim, signal.SIGKILL)
        check(future.result())
    assert victim not in small_cluster.run(os.getpid).values()
