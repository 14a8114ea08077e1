"""Remote reads keep many requests in flight, however few threads Dask has, and waste none."""

import logging
import pickle
import threading
import time
from collections import Counter

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.callbacks import Callback
from dask.graph_manipulation import clone

import xr_backend as xb
from tests import cases
from xr_backend.graph.recipes import batching
from xr_backend.graph.tasks import ReadTask
from xr_backend.read.fetch import readahead
from xr_backend.runtime import cache

BLOCK_BYTES = 32 * 8 * 12 * 4  # the climate store has 12 blocks


@pytest.fixture
def reference(web):
    return cases.write_climate(web.root / "s").t2m


def opened(web, **settings):
    with dask.config.set({"xr_backend.remote": settings}):
        t2m = xb.open_zarr(f"{web.url}/s").t2m
    web.requests.clear()
    return t2m


def served(web):
    return Counter(request.path for request in web.requests)


def wait_for_requests(web, count, seconds):
    give_up = time.monotonic() + seconds
    while len(web.requests) < count and time.monotonic() < give_up:
        time.sleep(0.002)


def requests_when_each_block_came(web, array, due):
    """On one thread. Each block waits until as many have been made as are due."""
    seen = []

    def note(block):
        wait_for_requests(web, due[len(seen)], seconds=5)
        seen.append(len(web.requests))
        return block

    array.map_blocks(note, meta=array._meta).compute(scheduler="sync")
    return seen


@pytest.mark.parametrize("copy", [lambda array: array, clone], ids=["original", "clone"])
def test_one_thread_has_the_next_blocks_fetched(web, reference, copy):
    due = [12] * 12
    assert requests_when_each_block_came(web, copy(opened(web).data), due) == due


def test_and_those_of_other_variables(web):
    xb.to_zarr(xr.Dataset({f"v{n}": ("x", [n, 1]) for n in range(10)}), web.root / "s")
    arrays = [v.data for v in xb.open_zarr(f"{web.url}/s").values()]
    web.requests.clear()
    due = [10] * 10
    assert requests_when_each_block_came(web, np.concatenate(arrays), due) == due


@pytest.mark.parametrize("room", [2, 4])
def test_no_more_is_fetched_ahead_than_there_is_room_for(web, room):
    cases.write_climate(web.root / "s", compressors=None)
    array = opened(web, memory_bytes=2 * room * BLOCK_BYTES).data
    seen = requests_when_each_block_came(web, array, [0] * 12)
    assert all(count <= done + room for done, count in enumerate(seen, 1))
    assert set(served(web).values()) == {1}


ORDERS = {
    "as stored": lambda x: x + 1,
    "series": lambda x: x.mean("t"),
    "maps": lambda x: x.mean(("y", "x")),
}


@pytest.mark.parametrize("analysis", ORDERS.values(), ids=ORDERS)
@pytest.mark.filterwarnings("ignore:.*consolidated")
def test_with_little_room_the_right_blocks_are_fetched(web, monkeypatch, analysis):
    shape = {"shape": (48, 2, 2), "chunks": (1, 1, 1), "dimension_names": ["t", "y", "x"]}
    zarr.create_group(web.root / "s").create_array("t2m", dtype="f4", **shape)
    web.index_pages = True
    monkeypatch.setattr(batching, "merged_sizes", lambda sizes, _: sizes)  # a task for each
    lazy, waited = analysis(opened(web, memory_bytes=2 * 8 * 4)), []
    monkeypatch.setattr(readahead, "getsizeof", lambda _: 4)
    monkeypatch.setattr(
        readahead.PendingFetch, "run", lambda _: waited.append(threading.get_ident())
    )
    lazy.compute(scheduler="sync")
    assert len(waited) == 192
    assert waited.count(threading.get_ident()) == 1


@pytest.mark.parametrize("seed", range(12))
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


def test_what_was_culled_is_not_fetched(web, reference):
    late = opened(web).data.map_blocks(np.add, 1, dtype="f4")[:, 0, 0]
    np.testing.assert_array_equal(late, reference[:, 0, 0] + 1)
    assert served(web) == {f"/s/t2m/c/{n}/0/0": 1 for n in range(3)}


def test_part_of_an_optimized_graph_fetches_only_that_part(web, reference):
    array = opened(web).data
    blocks = dask.compute(*array.to_delayed()[:, 0, 1])
    np.testing.assert_array_equal(np.concatenate(blocks), reference[:, :8, 12:])
    np.testing.assert_array_equal(dask.optimize(array)[0][:, 9, 0], reference[:, 9, 0])
    assert served(web) == {f"/s/t2m/c/{n}/{rest}": 1 for n in range(3) for rest in ("0/1", "1/0")}


def test_nothing_that_one_computation_fetched_serves_the_next(web, reference):
    blocks = opened(web).data.to_delayed().ravel().tolist()
    dask.compute(*blocks[:3], scheduler="sync")
    zarr.open_array(web.root / "s/t2m")[:] = 7
    assert all((block == 7).all() for block in dask.compute(*blocks))


def test_a_read_gives_its_block_and_no_callback_is_left(web, reference):
    array = opened(web)[3].data
    tasks = array.__dask_optimize__(array.dask, array.__dask_keys__())
    reads = [key for key, task in tasks.items() if isinstance(task, ReadTask)]
    assert [type(block) for block in dask.get(tasks, reads)] == [np.ndarray] * 4
    assert not Callback.active


def test_fetched_chunks_can_be_decoded_in_another_process(web, reference):
    (web.root / "s/t2m/c/0/0/1").unlink()
    array = opened(web).data[:32, :8]
    tasks = array.__dask_optimize__(array.dask, array.__dask_keys__())
    fetches = [key for key in tasks if str(key).startswith("fetch-")]
    moved = pickle.loads(pickle.dumps(dict(zip(fetches, dask.get(tasks, fetches), strict=True))))
    web.requests.clear()
    ((blocks,),) = dask.get(tasks | moved, array.__dask_keys__())
    np.testing.assert_array_equal(blocks[0], reference[:32, :8, :12])
    assert np.isnan(blocks[1]).all()
    assert not web.requests


def test_a_failure_names_its_shard(web, reference):
    t2m = opened(web)
    web.fault = lambda request: 400 if request.path.endswith("c/0/1/0") else None
    with pytest.raises(xb.errors.StoreError, match="t2m/c/0/1/0"):
        t2m.compute()


def test_workers_have_more_in_flight_than_threads_and_fetch_nothing_twice(web, reference, client):
    t2m, enough, late = opened(web), threading.Event(), []

    class Holding(web.RequestHandlerClass):
        """Answers once all 12 have been asked for, by a cluster of 4 threads."""

        def serve(self, path):
            if len(web.requests) == 12:
                enough.set()
            if not enough.wait(20):
                late.append(path)
                enough.set()
            super().serve(path)

    web.RequestHandlerClass = Holding
    xr.testing.assert_allclose(t2m.mean("time").compute(scheduler=client), reference.mean("time"))
    assert set(served(web).values()) == {1}
    assert not late


def test_the_first_worker_leaves_a_late_one_its_share_of_large_blocks(web, client):
    from distributed import Event

    field = xr.DataArray(np.ones((6, 1024, 1024)), dims=["time", "y", "x"]).chunk(time=1)
    xr.Dataset({"u": field, "v": 2 * field}).to_zarr(web.root / "large")
    ds, answering, free = xb.open_zarr(f"{web.url}/large"), threading.Event(), Event(client=client)

    class Holding(web.RequestHandlerClass):
        def serve(self, path):
            answering.wait(20)
            super().serve(path)

    web.RequestHandlerClass = Holding
    web.requests.clear()
    late = min(client.nthreads())
    busy = client.map(lambda _, free: free.wait(), range(3), free=free, workers=late, key="hold")
    try:
        means = client.compute((ds.u + ds.v).mean())
        wait_for_requests(web, 6, seconds=20)
        time.sleep(0.3)  # for any more to come
        taken = len(web.requests)
    finally:
        free.set()
        answering.set()
    client.gather(busy)
    assert (means.result(), taken) == (3, 6)


def test_a_cluster_finds_one_meaning_for_each_key(web, reference, client, caplog):
    t2m, logger = opened(web), logging.getLogger("distributed.scheduler")
    steps = [lambda x: x, lambda x: x[:40].diff("time"), lambda x: (x + 1)[0], lambda x: x[3]]
    logger.addHandler(caplog.handler)
    try:
        held = [client.persist(step(t2m)) for step in steps]
        for lazy, step in zip(held, steps, strict=True):
            xr.testing.assert_equal(lazy.compute(scheduler=client), step(reference))
    finally:
        logger.removeHandler(caplog.handler)
    assert "run_spec" not in caplog.text


def test_a_task_that_computes_by_itself_keeps_its_thread(web, reference, client):
    def total(array):
        import distributed

        found = array.max().compute(scheduler="sync")
        return found, len(distributed.get_worker().state.long_running)

    task = dask.delayed(lambda held: total(pickle.loads(held)))(pickle.dumps(opened(web).data))
    assert task.compute(scheduler=client) == (reference.max(), 0)
    assert set(served(web).values()) == {1}
