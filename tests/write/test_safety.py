"""Writes that fail, are killed, or point at the wrong place harm nothing."""

import copy
import errno
import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests.write.oracles import LAYOUT, PACKED, assert_stored, files, weather
from xr_backend.stores.local import LocalStore
from xr_backend.stores.mappings import MappingStore
from xr_backend.write.commit import staging

pytestmark = pytest.mark.filterwarnings("ignore")

SMALL = {"t": {"chunks": (2, 9, 10), "shards": (4, 9, 10)}}
OLD, MORE, OTHER = weather(6), weather(5, "2020-01-07"), weather(7) + 1
SCENARIOS = {  # what is there, the write, and what should then be there
    "create": (None, {"obj": OTHER, "mode": "w", "encoding": SMALL}, OTHER),
    "overwrite": (OLD, {"obj": OTHER, "mode": "w", "encoding": SMALL}, OTHER),
    "append": (OLD, {"obj": MORE, "append_dim": "time"}, xr.concat([OLD, MORE], "time")),
    "add": (OLD, {"obj": OLD.rename(t="u"), "mode": "a"}, OLD.assign(u=OLD.t)),
}


def opened(store, **keywords):
    """What a reader gets, which must have no hole; None if it is refused."""
    try:
        ds = xb.open_zarr(store, chunks=None, missing_chunks="raise", **keywords)
    except (FileNotFoundError, xb.errors.UnsupportedError, xb.errors.MetadataError):
        with pytest.raises((ValueError, TypeError, KeyError, FileNotFoundError)):
            xr.open_dataset(store, engine="zarr", **keywords)
        return None
    return ds.load()


def is_one_of(found, *allowed):
    return any(a is found or (a is not None and found and found.equals(a)) for a in allowed)


def around_each_step(monkeypatch, step):
    for owner, names in [
        (LocalStore, ["_put", "_delete", "_delete_tree"]),
        (MappingStore, ["_put", "_delete"]),
        (staging.Staging, ["swap", "remove"]),
    ]:
        for name in names:
            original = getattr(owner, name)

            def wrapped(*args, original=original, name=name):
                step(name)
                return original(*args)

            monkeypatch.setattr(owner, name, wrapped)


@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.parametrize("kind", ["local", "objects"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_kill_at_any_step_leaves_old_or_new(tmp_path, monkeypatch, scenario, kind, group):
    """A copy of the store before each step is what a kill at that moment would leave."""
    old, write, new = SCENARIOS[scenario]
    store, moments = tmp_path / "live" / "s" if kind == "local" else {}, []
    (tmp_path / "live").mkdir()
    if old is not None:
        xb.to_zarr(old, store, group=group, encoding=SMALL)

    def keep(_):
        if kind == "local":
            moments.append(shutil.copytree(store.parent, tmp_path / str(len(moments))) / "s")
        else:
            moments.append(copy.copy(store))

    with monkeypatch.context() as patch:
        patch.setattr("xr_backend.arrays.threads.compute_each", lambda f, xs, _: list(map(f, xs)))
        around_each_step(patch, keep)
        xb.to_zarr(store=store, group=group, **write)

    assert len(moments) > 5
    lost = [None] if (scenario, kind) == ("overwrite", "objects") else []
    for left in moments:
        found = opened(left, group=group)
        assert is_one_of(found, old, new, *lost)
        opened(left, group=group, consolidated=False)
        if not is_one_of(found, new):
            xb.to_zarr(store=left, group=group, **write)
        for consolidated in (True, False) if not is_one_of(found, new) else (None,):
            assert is_one_of(opened(left, group=group, consolidated=consolidated), new)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_failure_at_any_step_is_taken_back(tmp_path, monkeypatch, scenario):
    old, write, new = SCENARIOS[scenario]
    for failing in itertools.count():
        store, puts = tmp_path / str(failing) / "s", itertools.count()
        if old is not None:
            xb.to_zarr(old, store, encoding=SMALL)
        before = set(files(store.parent))

        def fail(name, puts=puts, failing=failing):
            if name in ("_put", "swap") and next(puts) == failing:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            around_each_step(patch, fail)
            try:
                xb.to_zarr(store=store, **write)
                break
            except KeyboardInterrupt:
                pass
        for consolidated in (None, False):
            assert is_one_of(opened(store, consolidated=consolidated), old)
        assert scenario == "append" or set(files(store.parent)) == before
    assert failing > 4
    assert is_one_of(opened(store), new)


def test_a_failing_task_keeps_the_old_store(tmp_path):
    xb.to_zarr(OLD, tmp_path / "s")
    before, bad = files(tmp_path), weather(40)
    bad.t[20] = 1e6
    with pytest.raises(xb.errors.UnsupportedError, match="does not fit"):
        xb.to_zarr(bad.chunk(time=4), tmp_path / "s", mode="w", encoding={"t": PACKED | LAYOUT})
    assert files(tmp_path) == before


@pytest.mark.parametrize("mode", ["w", "r+"])
def test_values_in_memory_are_checked_before_anything_is_lost(mode):
    store, bad = {}, weather(6) + 1
    xb.to_zarr(OLD, store, encoding={"t": PACKED | LAYOUT})
    before, bad.t[-1], bad.t.encoding = dict(store), 1e6, PACKED
    with pytest.raises(xb.errors.UnsupportedError, match="does not fit"):
        xb.to_zarr(bad, store, mode=mode)
    assert store == before


def test_without_an_atomic_swap(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_exchange", lambda *_: False)
    xb.to_zarr(OLD, tmp_path / "s")
    rename = os.rename

    def refuse_new(source, target):
        if source.endswith("new"):
            raise OSError(errno.EIO, "broken")
        rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", refuse_new)
        with pytest.raises(xb.errors.StoreError, match="broken"):
            xb.to_zarr(OTHER, tmp_path / "s", mode="w")
    assert_stored(tmp_path / "s", OLD)
    xb.to_zarr(OTHER, tmp_path / "s", mode="w")
    assert_stored(tmp_path / "s", OTHER)
    assert os.listdir(tmp_path) == ["s"]


KILLED = """
import os, signal, sys, time
import numpy as np, xarray as xr, xr_backend as xb

def forever(path, how):
    for n in range(1, 10**6):
        values = np.random.default_rng(n).integers(0, 1000, (16, 4096)) + 1000 * n
        ds = xr.Dataset({"v": (("t", "x"), values), "w": ("t", values[:, 0])})
        if how == "assign":
            xb.open_array(path, "v", mode="r+")[:] = values
        elif how == "append":
            xb.to_zarr(ds.isel(t=slice(3)), path, append_dim="t")
        else:
            xb.to_zarr(ds, path, mode="w", encoding={"v": {"chunks": (2, -1), "shards": (4, -1)}})

xb.to_zarr(xr.Dataset({"v": 1}), sys.argv[1] + "/warm")
for n, how in enumerate(["assign", "append", "overwrite"] * 6):
    path = f"{sys.argv[1]}/{how}-{n}"
    ds = xr.Dataset({"v": (("t", "x"), np.zeros((16, 4096), int)), "w": ("t", np.zeros(16, int))})
    xb.to_zarr(ds, path, encoding={"v": {"chunks": (2, -1), "shards": (4, -1)}})
    if not (pid := os.fork()):
        try:
            forever(path, how)
        finally:
            os._exit(1)
    time.sleep(np.random.default_rng(n).uniform(0.03, 0.15))
    os.kill(pid, signal.SIGKILL)
    assert os.WIFSIGNALED(os.waitpid(pid, 0)[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and swaps folders in one step")
def test_killed_writers_leave_whole_shards(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=True)
    newest = 0
    for path in tmp_path.glob("[ao]*"):
        values = opened(path).v.values
        rounds = values // 1000
        units = {"assign": rounds[:16].reshape(4, -1), "append": rounds, "overwrite": [rounds]}
        assert all(np.ptp(unit) == 0 for unit in units[path.name.partition("-")[0]])
        assert (len(values) - 16) % 3 == 0
        newest = max(newest, rounds.max())
    assert newest > 0


def test_a_full_disk_leaves_every_shard_whole(tmp_path):
    """Past the limit on a file's size, the kernel cuts a write short just as a full disk does."""
    resource = pytest.importorskip("resource")
    store, old = tmp_path / "s", weather(400) * 0
    xb.to_zarr(old, store, encoding={"t": {"shards": (200, 9, 10)}})
    before, limits = files(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        for keywords in [{"mode": "w"}, {"region": "auto"}, {"append_dim": "time"}]:
            with pytest.raises(xb.errors.StoreError, match="Could not write"):
                xb.to_zarr(weather(400), store, **keywords)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {key: files(tmp_path)[key] for key in before} == before
    assert not list(tmp_path.rglob("*.partial"))
    assert_stored(store, old)


@pytest.mark.parametrize("content", ["notes.txt", "a.zarr/zarr.json", "t/c/0/notes.txt"])
def test_only_zarr_is_overwritten(tmp_path, content):
    (tmp_path / content).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / content).write_text("{}")
    with pytest.raises(FileExistsError, match="not a Zarr"):
        xb.to_zarr(OLD, tmp_path, mode="w")
    with pytest.raises(FileExistsError, match="not a Zarr"):
        xb.create_array(tmp_path, shape=1, dtype="i4", overwrite=True)
    with pytest.raises(xb.errors.XrBackendError, match="is a file"):
        xb.to_zarr(OLD, tmp_path / content, mode="w")
    assert files(tmp_path) == {content: b"{}"}


@pytest.mark.parametrize("content", ["t", "t/notes.txt"])
def test_a_new_variable_spares_files_of_its_name(tmp_path, content):
    xb.to_zarr(xr.Dataset(), tmp_path)
    (tmp_path / content).parent.mkdir(exist_ok=True)
    (tmp_path / content).write_text("mine")
    with pytest.raises(xb.errors.StoreError):
        xb.to_zarr(OLD, tmp_path, mode="a")
    assert (tmp_path / content).read_text() == "mine"


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("engine", ["xr_backend", "zarr"])
def test_the_source_is_not_destroyed(tmp_path, engine, chunks):
    store, link = tmp_path / "s", tmp_path / "link"
    xb.to_zarr(OLD, store, group="g", encoding=SMALL)
    link.symlink_to(store)
    ds = xr.open_dataset(link / "g", engine=engine, chunks=chunks, consolidated=False)
    backwards = ds.isel(time=slice(None, None, -1))
    before = files(store)
    for keywords in [{"mode": "w"}, {"mode": "w", "group": "g"}, {"mode": "r+", "group": "g"}]:
        with pytest.raises(xb.errors.UnsupportedError, match="load"):
            xb.to_zarr(backwards, store, **keywords)
    assert files(store) == before

    xb.to_zarr(ds, store, group="g2")
    xb.to_zarr(ds.assign(u=ds.t * 2), store, group="g", mode="a")
    assert opened(store, group="g").equals(OLD.assign(u=OLD.t * 2))
    xb.to_zarr(backwards.load(), link, mode="w")
    assert link.is_symlink()
    assert_stored(store, OLD.isel(time=slice(None, None, -1)))
