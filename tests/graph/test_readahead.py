"""Under Dask's local schedulers, the next blocks' bytes are fetched while others are decoded."""

import time

import dask
import numpy as np
import pytest
import xarray as xr
import zarr

import xr_backend as xb
from tests import cases
from xr_backend.indexing.selection import Selection
from xr_backend.read.blocks import read_block
from xr_backend.read.fetch import ahead
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source
from xr_backend.runtime import cache


@pytest.mark.parametrize("room", [3, 12])
def test_one_thread_fetches_as_many_blocks_ahead_as_there_is_room_for(web, room):
    cases.write_climate(web.root / "s")
    with dask.config.set({"xr_backend.remote.memory_bytes": 2 * room * 32 * 8 * 12 * 4}):
        array = xb.open_zarr(f"{web.url}/s").t2m.data
    web.requests.clear()
    due, seen = [min(12, done + room) for done in range(1, 13)], []

    def note(block):
        give_up = time.monotonic() + 5
        while len(web.requests) < due[len(seen)] and time.monotonic() < give_up:
            time.sleep(0.005)
        seen.append(len(web.requests))
        return block

    array.map_blocks(note, meta=array._meta).sum().compute(scheduler="sync")
    assert seen == due


@pytest.mark.parametrize("seed", range(15))
def test_same_values_and_no_more_requests(web, seed):
    rng = np.random.default_rng(seed)
    web.etags = cases.choose(rng, ["strong", "none"])
    cases.write_random_store(web.root / "s", rng, min_dims=1)
    expected = xr.load_dataset(web.root / "s", engine="zarr", mask_and_scale=False).v
    ours = xb.open_zarr(f"{web.url}/s", mask_and_scale=False).v
    for step in (cases.random_step(rng, expected.sizes), lambda x: x):
        cases.assert_same_bits(step(ours), step(expected))
    cache.INDEXES.clear()
    web.requests.clear()
    ours.compute()
    assert len(web.requests) == ours.data.npartitions


@pytest.mark.parametrize("forgotten", [False, True])
def test_what_was_fetched_is_one_version_of_its_shard(web, forgotten):
    stored = zarr.create_array(web.root / "s", data=np.arange(64), chunks=(4,), shards=(64,))
    array = xb.open_array(f"{web.url}/s")
    array[0]
    wanted = Selection.outer([range(8, 12)])
    fetched = ahead.fetch_ahead(array._stored, Plan.of(array._stored.meta, wanted.groups))
    stored[:] = np.arange(64) * 1000
    if forgotten:
        cache.INDEXES.clear()
    else:
        assert array[1] == 1000
    assert read_block(Source.raw(fetched), wanted).tolist() == [8000, 9000, 10_000, 11_000]


def test_a_failure_names_its_shard(web):
    cases.write_climate(web.root / "s")
    dataset = xb.open_zarr(f"{web.url}/s")
    web.fault = lambda request: 400 if request.path.endswith("c/2/1/0") else None
    with pytest.raises(xb.errors.StoreError, match="t2m/c/2/1/0"):
        dataset.compute()
