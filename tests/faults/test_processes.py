"""Forks, threads, Ctrl-C, and what a process holds on to."""

import gc
import multiprocessing
import os
import signal
import subprocess
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import xr_backend as xb
from tests import cases
from tests.faults.conftest import (
    age,
    array_document,
    open_ours,
    posix_only,
    put,
    python,
    unpacked,
    write_field,
)
from xr_backend.indexing.selection import Selection
from xr_backend.read.fetch import stage
from xr_backend.read.fetch.visits import Fetch
from xr_backend.runtime import cache, tally, threads
from xr_backend.runtime.pool import Pool


@pytest.fixture
def values(web, monkeypatch):
    """Of the field in `web.root`, whose reads use the pools however small they are."""
    monkeypatch.setattr(stage, "_THREADED_BYTES", 0)
    raw = write_field(web.root)
    age(web.root)
    return unpacked(raw)


def fields(web):
    ways = [{}, {"chunks": {}}, {"chunk_cache": 6000}]
    return [open_ours(where, **way).t2m for where in (web.root, web.url) for way in ways]


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_everything_is_in_use(web, values):
    opened = fields(web)

    def check():
        for field in opened:
            assert_array_equal(field, values)

    def hold():
        budget = threads.fetched_bytes()
        with budget.borrow(2**40, 1), cache.INDEXES._lock, cache.CHUNKS._lock, tally._lock:
            for_all_instances = getattr(Selection.groups, "lock", nullcontext())  # in Python 3.11
            with for_all_instances:
                threads.compute_on_pool(lambda _: (held.set(), release.wait()), range(64), 64)

    check()
    held, release = threading.Event(), threading.Event()
    holder = threading.Thread(target=hold)
    holder.start()
    child = multiprocessing.get_context("fork").Process(target=check)
    try:
        assert held.wait(30)
        child.start()
        child.join(30)
        assert child.exitcode == 0
    finally:
        release.set()
        holder.join()
        child.kill()
    check()


def test_many_threads_share_a_dataset(web, values):
    opened = fields(web)

    def work(seed):
        rng = np.random.default_rng(seed)
        step = cases.random_step(rng, {"time": 46, "y": 22})
        field = opened[seed % len(opened)]
        assert_array_equal(step(field), step(field.copy(data=values)))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(60)))


@pytest.mark.parametrize("size", [1, 3])
def test_nested_loops_do_each_item_once_and_raise_the_first_error(size):
    pool, seen = Pool("test", size, computes=True), []
    pool.run(lambda a: pool.run(lambda b: seen.append((a, b)), range(9), 4), range(7), 4)
    assert sorted(seen) == list(np.ndindex(7, 9))
    with pytest.raises(ZeroDivisionError):
        pool.run(lambda a: pool.run(lambda b: 1 / (b - 5 * a), range(1, 10**9), 2), [1, 2, 0], 2)


@posix_only
@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("dask", [False, True])
def test_ctrl_c_stops_a_read(web, monkeypatch, ctrl_c, dask, remote):
    """No chunk is stored, which makes no difference to the loop."""
    put(web.root / "zarr.json", array_document((2000, 2**12), (1, 2**12), fill_value=1))
    array, begun, real = xb.open_array(web.url if remote else web.root), [], Fetch.hand_on
    lock = threading.Lock()

    def decode(*arguments):
        with lock:
            begun.append(None)
            if len(begun) == 5:
                ctrl_c()
        time.sleep(0.02)
        return real(*arguments)

    monkeypatch.setattr(Fetch, "hand_on", decode)
    out = np.zeros(array.shape, array.dtype)
    run = array.to_dask().compute if dask else lambda: array.read(out=out)
    with pytest.raises(KeyboardInterrupt):
        run()
    out[:, 0] = 0  # the memory is the caller's again
    time.sleep(0.15)
    assert not out[:, 0].any()
    assert len(begun) < 50 + 4 * threads.CORES


@posix_only
def test_ctrl_c_ends_a_program_whose_server_stalls(web):
    write_field(web.root)
    stalled = threading.Event()
    web.fault = lambda request: (stalled.set() or "stall") if "/c/" in request.path else None
    script = (
        "import signal, sys, xr_backend; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "xr_backend.open_array(sys.argv[1], 't2m')[...]"
    )
    with python("-c", script, web.url, stderr=subprocess.DEVNULL) as child:
        try:
            assert stalled.wait(60)
            child.send_signal(signal.SIGINT)
            assert child.wait(8) == -signal.SIGINT  # a stall lasts 10 s, and is then tried again
        finally:
            child.kill()


def test_a_failed_read_keeps_no_memory(web, values):
    (web.root / "t2m/c/1/0").write_bytes(b"")
    for where in (web.root, web.url):
        out = np.empty((46, 22), "i2")
        with pytest.raises(xb.errors.CorruptDataError):
            xb.open_array(where, "t2m").read(out=out)
        gone = weakref.ref(out)
        del out
        gc.collect()
        assert gone() is None


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts descriptors in /proc")
def test_thousands_of_opens_leave_nothing_behind(web, values):
    def opens(count):
        for n in range(count):
            if n % 50 == 0:
                open_ours(web.url if n % 100 else web.root, chunks={}).t2m[3].compute()
            xb.open_array(web.root, "t2m", chunk_cache="1MB")[n % 46, 0]
        gc.collect()
        held = cache.INDEXES.nbytes + cache.CHUNKS.nbytes
        return np.array(
            [
                len(os.listdir("/proc/self/fd")),
                threading.active_count(),
                len(gc.get_objects()),
                held,
            ]
        )

    first = opens(100)
    assert (opens(2000) - first <= [16, 16, 2000, 0]).all()
