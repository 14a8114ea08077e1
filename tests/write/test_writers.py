"""Writers that meet: threads, processes, stale handles and a cluster's stragglers."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import xr_backend as xb
from tests.servers import Request
from tests.write.places import Place
from xr_backend.stores import local, objects
from xr_backend.write.commit import holds, journal, swap, transaction
from xr_backend.write.commit.area import Area

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FOURS = {"t": {"chunks": (2,), "shards": (4,)}}
PATIENCE = 60


def series(start, stop):
    steps = np.arange(start, stop)
    return xr.Dataset({"t": ("time", steps + 100.0)}, {"time": steps})


def through(function, ds):
    """The dataset, with each block of `t` passed through the function."""
    values = da.from_array(ds.t.values, 4).map_blocks(function, meta=np.empty(0))
    return ds.assign(t=("time", values))


def meanwhile(action, ds):
    """The action is done once, while a write of the dataset is between its plan and its commit."""
    actions = [action]

    def block(values):
        while actions:
            actions.pop()()
        return values

    return through(block, ds)


def fail(*_):
    raise ZeroDivisionError


def test_writes_that_were_planned_before_an_append_keep_it(place):
    filling = place.write(series(0, 5).chunk(time=4), encoding=FOURS, compute=False)
    handle = place.open("t")
    region = place.write(-series(4, 5).chunk(), region="auto", compute=False)
    place.write(series(5, 7), append_dim="time")
    for act, value in [
        (filling.compute, 104),
        (lambda: handle.__setitem__(slice(3, None), [103, 7]), 7),
        (region.compute, -104),
    ]:
        act()
        assert place.read().t.values.tolist() == [100, 101, 102, 103, value, 105, 106]


def test_a_region_and_an_append_in_one_shard_keep_each_other(place):
    place.write(series(0, 5), encoding=FOURS)
    append = lambda: place.write(series(5, 6), append_dim="time")  # noqa: E731
    place.write(meanwhile(append, -series(3, 5)), region="auto")
    correct = lambda: place.write(-series(5, 6), region="auto")  # noqa: E731
    place.write(meanwhile(correct, series(6, 9)), append_dim="time")
    assert place.read().t.values.tolist() == [100, 101, 102, -103, -104, -105, 106, 107, 108]


@pytest.mark.parametrize("other", [{"encoding": {"t": {"dtype": "f4"}}}, {"encoding": FOURS}])
def test_nothing_lands_in_a_store_that_was_replaced(place, other):
    place.write(series(0, 8), encoding=FOURS)
    handle = place.open("t")
    delayed = place.write(-series(2, 6).chunk(), region="auto", compute=False)
    replace = lambda: place.write(series(50, 58), mode="w", **other)  # noqa: E731
    with pytest.raises(xb.errors.NotFoundError, match="Not all values"):
        place.write(meanwhile(replace, -series(2, 6)), region="auto")
    with pytest.raises(xb.errors.ConflictError, match="Another writer"):
        delayed.compute()
    for key in (0, slice(None)) if other["encoding"] != FOURS else ():
        with pytest.raises(xb.errors.ConflictError, match=r"variable 't'.*replaced"):
            handle[key] = 1
    xr.testing.assert_equal(place.read(), series(50, 58))


def test_a_region_waits_for_a_replacement_that_is_half_made(s3, monkeypatch):
    place = Place(s3.url, {"storage_options": s3.options})
    place.write(series(0, 8) * 0)
    bring_in, regions = swap._ByCopying.bring_in, []

    def slowly(self):
        regions.append(pool.submit(place.write, series(3, 4), region="auto"))
        time.sleep(0.5)
        bring_in(self)

    monkeypatch.setattr(swap._ByCopying, "bring_in", slowly)
    with ThreadPoolExecutor(1) as pool:
        place.write(-series(2, 5), mode="w")
        regions[0].result()
    assert place.read().t.values.tolist() == [-102, 103, -104]


def test_a_variable_is_not_added_to_a_dimension_that_has_grown_meanwhile(place):
    place.write(series(0, 4))
    append = lambda: place.write(series(4, 6), append_dim="time")  # noqa: E731
    with pytest.raises(xb.errors.MetadataError, match="length 4"):
        place.write(meanwhile(append, series(0, 4)).rename(t="u").drop_vars("time"), mode="a")
    add = lambda: place.write(series(0, 6).rename(t="u").drop_vars("time"), mode="a")  # noqa: E731
    with pytest.raises(xb.errors.MetadataError, match="left shorter"):
        place.write(meanwhile(add, series(6, 9)), append_dim="time")
    xr.testing.assert_equal(place.read(), series(0, 6).assign(u=series(0, 6).t))
    assert "t/c/2" not in place.keys()  # noqa: SIM118


@pytest.mark.parametrize("pool", ["threads", "processes"])
def test_all_of_many_writers_are_kept(place, request, pool):
    place.write(series(0, 7) * 0, encoding={"t": {"chunks": (3,), "shards": (9,)}})
    writes = [(series(n, n + 2), {"append_dim": "time"}) for n in (7, 9, 11)]
    writes += [(series(n, n + 1), {"region": "auto"}) for n in range(7)]
    writes += [(xr.Dataset({name: 1}, attrs={name: 1}), {"mode": "a"}) for name in "ab"]
    with ThreadPoolExecutor(6) as threads:
        executor = threads if pool == "threads" else request.getfixturevalue("client")
        order = np.random.default_rng(0).permutation(len(writes))
        for done in [executor.submit(place.write, writes[n][0], **writes[n][1]) for n in order]:
            done.result()
    expected = series(0, 13).assign(a=1, b=1).assign_attrs(a=1, b=1)
    xr.testing.assert_identical(place.read().sortby("time"), expected)


def count_up(place, column):
    array = place.open("v")
    for row in range(len(array)):
        array[row, column] = row + 1


def test_processes_that_share_one_chunk_lose_nothing(place, client):
    rows = 8 if place.options else 60
    keywords = {"shape": (rows, 4), "dtype": "i4", "dims": ["y", "x"], **place.options}
    xb.create_array(place.store, "v", **keywords)
    client.gather([client.submit(count_up, place, column) for column in range(4)])
    assert (place.read(consolidated=False).v == np.arange(1, rows + 1)[:, None]).all()


def test_of_two_that_create_one_store_the_second_waits(place):
    began, waiting = threading.Event(), threading.Event()

    def fail_later(_):
        began.set()
        waiting.wait(PATIENCE)
        fail()

    with ThreadPoolExecutor(1) as pool:
        twin = pool.submit(place.write, through(fail_later, series(0, 4)))
        assert began.wait(PATIENCE)
        with (
            dask.config.set({"xr_backend.write.wait": 0.05}),
            pytest.raises(xb.errors.ConflictError, match=r"xr_backend\.write\.wait"),
        ):
            place.write(series(10, 14))
        threading.Timer(0.2, waiting.set).start()
        place.write(series(10, 14))
        assert isinstance(twin.exception(), ZeroDivisionError)
    xr.testing.assert_equal(place.read(), series(10, 14))


@pytest.mark.parametrize("stalls", ["in the task", "after its last check"])
@pytest.mark.parametrize("keywords", [{"mode": "w"}, {"append_dim": "time"}, {"region": "auto"}])
def test_a_straggler_cannot_undo_the_retry(place, monkeypatch, keywords, stalls):
    """The scheduler, like a cluster's, reports a failure while another task is still running."""
    first = 4 if "append_dim" in keywords else 0
    if "mode" not in keywords:
        place.write(series(0, 4 if first else 8) * 0, encoding=FOURS)
    keywords = keywords | ({"encoding": FOURS} if "mode" in keywords else {})
    stalled, retried, straggler = threading.Event(), threading.Event(), []

    def stall():
        stalled.set()
        retried.wait(PATIENCE)

    def block(values):
        if values[0] != first + 100:
            stalled.wait(PATIENCE)
            fail()
        straggler.append(threading.get_ident())
        if stalls == "in the task":
            stall()
        return -values

    def is_open(area, original=Area.is_open):
        answer = original(area)
        if threading.get_ident() in straggler:
            stall()
        return answer

    monkeypatch.setattr(Area, "is_open", is_open)
    monkeypatch.setattr(objects.ObjectStore, "exclusive", lambda *_: threading.RLock())
    with ThreadPoolExecutor(2) as pool:
        with dask.config.set(pool=pool), pytest.raises(ZeroDivisionError):
            place.write(through(block, series(first, first + 8)), **keywords)
        place.write(series(first, first + 8), **keywords)
        before = place.keys()
        retried.set()
    xr.testing.assert_equal(place.read().isel(time=slice(first, None)), series(first, first + 8))
    assert place.keys() == before


def test_a_failed_write_does_not_take_back_what_another_wrote_since(place, monkeypatch):
    place.write(series(0, 8) * 0, encoding=FOURS)
    publish, first_done = transaction.publish, threading.Event()

    def fail_second(patch, *arguments, **keywords):
        if patch.wanted.cell == (0,):
            publish(patch, *arguments, **keywords)
            return first_done.set()
        first_done.wait(PATIENCE)
        place.open("t")[:3] = 2
        raise xb.errors.StoreError("The disk is full.")

    monkeypatch.setattr(transaction, "publish", fail_second)
    with pytest.raises(xb.errors.StoreError, match="full"):
        place.write(series(0, 8), region="auto")
    assert place.read().t.values.tolist() == [2, 2, 2, 103, 0, 0, 0, 0]


def test_an_interrupt_waits_for_puts_that_are_under_way(place, monkeypatch, ctrl_c):
    """They would otherwise land after the write is taken back."""
    place.write(series(0, 4), encoding=FOURS)
    put, once = journal.Journal._put, threading.Lock()

    def slow(*arguments):
        if once.acquire(blocking=False):
            ctrl_c()
        time.sleep(0.3)
        put(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(journal.Journal, "_put", slow)
        with pytest.raises(KeyboardInterrupt):
            place.write(series(4, 8), append_dim="time")
    time.sleep(0.4)
    xr.testing.assert_equal(place.read(consolidated=False), series(0, 4))


def test_a_region_changes_nothing_outside_its_group(tmp_path):
    xb.to_zarr(series(0, 8) * 0, tmp_path, group="mine", encoding=FOURS)
    (tmp_path / "mine/.writes/dead/new").mkdir(parents=True)
    (tmp_path / "mine/.writes/dead/new/shard").touch()
    before = tmp_path.stat().st_mtime_ns
    xb.to_zarr(series(0, 8).chunk(time=2), tmp_path, group="mine", region="auto")
    assert tmp_path.stat().st_mtime_ns == before
    assert not (tmp_path / "mine/.writes").exists()


def test_threads_with_their_own_wrappers_of_one_folder_take_turns(tmp_path):
    def append(n):
        store = zarr.storage.WrapperStore(zarr.storage.LocalStore(tmp_path))
        xb.to_zarr(series(n, n + 1), store, append_dim="time")

    xb.to_zarr(series(0, 1), tmp_path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(1, 7)))
    xr.testing.assert_equal(Place(tmp_path, {}).read().sortby("time"), series(0, 7))
    assert not (tmp_path / ".writes").exists()


def test_a_conditional_put_whose_connection_breaks_is_made_again(web):
    handler, tries = web.RequestHandlerClass, []

    class Flaky(handler):
        def do_PUT(self):
            tries.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.close_connection = len(tries) == 1
            if len(tries) > 1:
                self.entry, self.fault = Request("", "", {}), None
                self.reply(412)

    web.RequestHandlerClass = Flaky
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": web.url}
    assert Place("s3://bucket", {"storage_options": options}).opened().arbitrates()
    assert len(tries) == 2


def test_the_lease_of_a_dead_writer_is_taken_over(s3, monkeypatch):
    place = Place(f"{s3.url}/s", {"storage_options": s3.options})
    place.write(series(0, 4), encoding=FOURS)
    lease = {"name": "dead", "process": "another", "time": time.time()}
    claims = {"owned": ["t", "time"], "grown": {"t": [12]}}
    s3.put("s/.writes/lock", json.dumps(lease).encode())
    s3.put("s/.writes/0123/ticket", json.dumps(lease | {"note": claims}).encode())
    s3.put("s/t/c/2", b"a stray shard")
    with dask.config.set({"xr_backend.write.wait": 0.1}), pytest.raises(xb.errors.ConflictError):
        place.write(series(4, 6), append_dim="time")
    monkeypatch.setattr(holds, "LEASE", 0.5)
    place.write(series(4, 6), append_dim="time")
    xr.testing.assert_equal(place.read(), series(0, 6))
    assert not [key for key in place.keys() if key.startswith((".writes", "t/c/2"))]  # noqa: SIM118


def test_a_lease_is_renewed_and_its_loss_is_noticed(s3, monkeypatch):
    monkeypatch.setattr(holds, "LEASE", 0.2)
    store = Place(s3.url, {"storage_options": s3.options}).opened()
    lease = holds.take(store, "lock")
    first = bytes(store.get("lock"))
    while bytes(store.get("lock")) == first:
        time.sleep(0.02)
    assert holds.take(store, "lock") is None
    store.put("lock", [b'{"name": "another"}'])
    while lease.is_ours():
        time.sleep(0.02)
    lease.release()
    assert bytes(store.get("lock")) == b'{"name": "another"}'


@pytest.mark.parametrize("lacks", ["locks", "conditions"])
def test_without_locks_or_conditions_a_region_must_be_whole_shards(
    tmp_path, request, monkeypatch, lacks
):
    if lacks == "locks":
        monkeypatch.setattr(local, "can_lock_files", lambda _: False)
        place = Place(tmp_path, {})
    else:
        s3, put = request.getfixturevalue("s3"), objects.obstore.put
        monkeypatch.setattr(objects.obstore, "put", lambda *args, mode=None, **more: put(*args))
        place = Place(s3.url, {"storage_options": s3.options})
    place.write(series(0, 6) * 0, encoding=FOURS)
    with pytest.raises(xb.errors.UnsupportedError, match=r"splits the shard at 4:8.*safe_chunks"):
        place.write(series(0, 5), region="auto")
    place.write(series(0, 4), region="auto")
    place.write(series(4, 5).chunk(), region="auto", safe_chunks=False)
    place.write(series(5, 6), region="auto", safe_chunks=False)
    place.write(series(6, 7), append_dim="time")
    xr.testing.assert_equal(place.read(), series(0, 7))


@pytest.fixture
def repository(tmp_path):
    icechunk = pytest.importorskip("icechunk")
    return icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path / "r")))


def test_threads_share_a_shard_of_an_icechunk_session(repository):
    session = repository.writable_session("main")
    xb.to_zarr(series(0, 8) * 0, session)

    def write(n):
        if n % 3:
            return xb.to_zarr(series(n, n + 1).chunk(), session.store, region="auto")
        xb.open_array(session.store, "t", mode="r+")[n] = 100 + n

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(8)))
    xr.testing.assert_equal(xr.load_dataset(session.store, engine="zarr"), series(0, 8))


def test_a_cluster_writes_to_an_icechunk_session(repository, client, tmp_path):
    session = repository.writable_session("main")
    with dask.config.set(scheduler=client):
        if pytest.importorskip("icechunk").__version__.startswith("1."):
            with pytest.raises(xb.errors.UnsupportedError, match="threads"):
                xb.to_zarr(series(0, 6).chunk(), session)
            assert not session.has_uncommitted_changes
            return
        xb.to_zarr(series(20, 29).chunk(time=2), session)
        xb.to_zarr(series(0, 6).chunk(time=2), session, mode="w", encoding=FOURS)
        xb.to_zarr((series(6, 13) * 0).chunk(time=2), session, append_dim="time")
        xb.to_zarr(series(5, 13).chunk(time=2), session, region="auto")
    session.commit("Write a series")
    committed = repository.readonly_session("main").store
    xr.testing.assert_equal(xr.load_dataset(committed, engine="zarr"), series(0, 13))


@pytest.mark.parametrize("keywords", [{"append_dim": "time"}, {"mode": "w"}, {"group": "g"}])
@pytest.mark.parametrize("committed", [True, False])
def test_a_failed_write_leaves_an_icechunk_session_as_it_was(repository, keywords, committed):
    session = repository.writable_session("main")
    xb.to_zarr(series(0, 6).assign(height=1), session, encoding=FOURS)
    if committed:
        session.commit("Write a series")
        session = repository.writable_session("main")
    elif "mode" in keywords:
        pytest.importorskip("icechunk", minversion="2")
    failing = through(lambda values: values if values[0] == 106 else fail(), series(6, 14))
    with pytest.raises(ZeroDivisionError):
        xb.to_zarr(failing.assign(height=2), session, **keywords)
    assert sorted(zarr.open_group(session.store)) == ["height", "t", "time"]
    found = xr.load_dataset(session.store, engine="zarr")
    xr.testing.assert_equal(found, series(0, 6).assign(height=1))
