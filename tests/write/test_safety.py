"""Writes that fail, are killed, or point at the wrong place harm nothing."""

import copy
import errno
import itertools
import json
import os
import shutil
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests.write.oracles import LAYOUT, PACKED, assert_stored, files, weather
from xr_backend.runtime import threads
from xr_backend.stores.local import LocalStore
from xr_backend.stores.mappings import MappingStore
from xr_backend.write.commit import swap

pytestmark = pytest.mark.filterwarnings("ignore")

SMALL = {"t": {"chunks": (2, 9, 10), "shards": (4, 9, 10)}}
OLD, MORE, OTHER = weather(6), weather(5, "2020-01-07"), weather(7) + 1
CELSIUS = OLD.assign(t=(OLD.t - 273.15).assign_attrs(units="degC"))
SCENARIOS = {  # what is there, the write, and what should then be there
    "create": (None, {"obj": OTHER, "mode": "w", "encoding": SMALL}, OTHER),
    "overwrite": (OLD, {"obj": OTHER, "mode": "w", "encoding": SMALL}, OTHER),
    "append": (OLD, {"obj": MORE, "append_dim": "time"}, xr.concat([OLD, MORE], "time")),
    "new units": (OLD, {"obj": CELSIUS, "mode": "a"}, CELSIUS),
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
    return any(a is found or (a is not None and found and found.identical(a)) for a in allowed)


def around_each_step(monkeypatch, step):
    for owner, names in [
        (LocalStore, ["_put", "_delete", "_delete_tree", "move"]),
        (MappingStore, ["_put", "_delete", "copy"]),
        (swap._ByRenaming, ["_exchange", "discard"]),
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
        for each in ("compute_each", "wait_each"):
            patch.setattr(threads, each, lambda f, xs, _: list(map(f, xs)))
        around_each_step(patch, keep)
        xb.to_zarr(store=store, group=group, **write)

    assert len(moments) > 5
    swaps = scenario in ("overwrite", "new units") and kind == "objects"
    for left in moments:
        found = opened(left, group=group)
        assert is_one_of(found, old, new) or (swaps and (found is None or "t" not in found))
        opened(left, group=group, consolidated=False)
        if old is not None:  # any write clears up
            xb.to_zarr(xr.Dataset(), left, group=group, mode="a")
            found = opened(left, group=group, consolidated=True)
            assert is_one_of(found, old, new)
            assert not any(".writes" in key for key in (files(left) if kind == "local" else left))
        if not is_one_of(found, new):
            xb.to_zarr(store=left, group=group, **write)
        for consolidated in (True, False) if not is_one_of(found, new) else (None,):
            assert is_one_of(opened(left, group=group, consolidated=consolidated), new)


STATIC = OLD.assign(height=("lat", np.arange(9.0)))
PART = (OLD + 1).isel(time=slice(1, 5))
UNDONE = SCENARIOS | {
    "region": (OLD, {"obj": PART, "region": "auto"}, PART.combine_first(OLD)),
    "lazy region": (OLD, {"obj": PART.chunk(time=1), "region": "auto"}, PART.combine_first(OLD)),
    "static": (
        STATIC,
        {"obj": MORE.assign(height=-STATIC.height).chunk(), "append_dim": "time"},
        xr.concat([OLD, MORE], "time").assign(height=-STATIC.height),
    ),
}


@pytest.mark.parametrize("scenario", UNDONE)
def test_a_failure_at_any_step_is_taken_back(tmp_path, monkeypatch, scenario):
    old, write, new = UNDONE[scenario]
    for failing in itertools.count():
        store, puts = tmp_path / str(failing) / "s", itertools.count()
        if old is not None:
            xb.to_zarr(old, store, encoding=SMALL)
        before = files(store.parent)

        def fail(name, puts=puts, failing=failing):
            if name in ("_put", "_exchange", "move") and next(puts) == failing:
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
        assert files(store.parent) == before
    assert failing > 2
    assert opened(store).equals(new)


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
    monkeypatch.setattr(swap, "_exchange", lambda *_: False)
    xb.to_zarr(OLD, tmp_path / "s")
    rename = os.rename

    def refuse_new(source, target):
        if source.endswith("new") and ".writes" not in source:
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


def test_a_source_that_a_function_hides_is_read_before_it_changes(tmp_path):
    xb.to_zarr(OLD, tmp_path, encoding=SMALL)

    def mirrored(steps):
        return xb.open_array(tmp_path, "t")[5 - steps.ravel()]

    steps = da.arange(6, chunks=2)[:, None, None]
    values = steps.map_blocks(mirrored, chunks=(2, 9, 10), meta=np.empty((0, 0, 0)))
    with dask.config.set(scheduler="synchronous"):
        xb.to_zarr(OLD.assign(t=OLD.t.copy(data=values)), tmp_path, mode="r+")
    np.testing.assert_array_equal(opened(tmp_path).t, OLD.t[::-1])


def test_holes_that_were_read_as_nan_are_written_back(tmp_path):
    OLD.to_zarr(tmp_path, encoding={"t": PACKED | {"chunks": (2, 9, 10)}})  # a hole is 280 K
    (tmp_path / "t/c/1/0/0").unlink()
    ds = xb.open_zarr(tmp_path, missing_chunks="nan")
    with pytest.raises(xb.errors.UnsupportedError, match="load"):
        xb.to_zarr(ds, tmp_path, mode="r+")
    xb.to_zarr(ds.load(), tmp_path, mode="r+")
    assert opened(tmp_path).t[2:4].isnull().all()


@pytest.mark.parametrize("keywords", [{"compute": False}, {"write_empty_chunks": False}])
def test_values_beyond_the_end_do_not_show_when_an_array_grows(tmp_path, keywords):
    """As another tool leaves them when it shrinks an array, or fails to append."""
    xb.to_zarr(weather(16), tmp_path, encoding=SMALL)
    for name in ("t", "time"):
        document = json.loads((path := tmp_path / name / "zarr.json").read_text())
        document["shape"][0] = 5
        path.write_text(json.dumps(document))
    more = (weather(9, "2021") * np.nan).chunk()
    xb.to_zarr(more, tmp_path, append_dim="time", **keywords)
    expected = xr.concat([weather(16).isel(time=slice(5)), more], "time")
    xr.testing.assert_equal(xr.load_dataset(tmp_path, engine="zarr"), expected)


@pytest.mark.parametrize("scenario", UNDONE)
def test_data_is_flushed_before_the_metadata_that_names_it(tmp_path, monkeypatch, scenario):
    """A file's content outlasts a power cut once it is flushed, and its name once its folder is."""
    old, write, _ = UNDONE[scenario]
    store, flushed, loose = tmp_path / "s", set(), set()
    if old is not None:
        xb.to_zarr(old, store, encoding=SMALL)
    fsync, replace = os.fsync, os.replace

    def flush(descriptor):
        flushed.add(inode := os.fstat(descriptor).st_ino)
        loose.difference_update({each for each in loose if each[0] == inode})
        fsync(descriptor)

    def rename(source, target):
        name, is_private = os.path.basename(target), ".writes" in target
        if name != "open":
            assert os.stat(source).st_ino in flushed
        if name == "zarr.json" and not is_private:
            assert all(each[1] == "zarr.json" for each in loose)
        replace(source, target)
        if not is_private:
            loose.add((os.stat(os.path.dirname(target)).st_ino, name))

    monkeypatch.setattr(os, "fsync", flush)
    monkeypatch.setattr(os, "replace", rename)
    xb.to_zarr(store=store, **write)
    assert flushed
    assert not loose

    flushed.clear()
    monkeypatch.setattr(os, "replace", replace)
    with dask.config.set({"xr_backend.write.flush": False}):
        xb.to_zarr(OLD, store, mode="w")
        xb.to_zarr(MORE, store, append_dim="time")
        xb.open_array(store, "t", mode="r+")[0] = 1
    assert not flushed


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


@pytest.mark.parametrize("how", [{}, {"chunks": {}}, {"chunks": {}, "inline_array": True}])
@pytest.mark.parametrize("engine", ["xr_backend", "zarr"])
def test_the_source_is_not_destroyed(tmp_path, engine, how):
    store, link = tmp_path / "s", tmp_path / "link"
    xb.to_zarr(OLD, store, group="g", encoding=SMALL)
    link.symlink_to(store)
    ds = xr.open_dataset(link / "g", engine=engine, consolidated=False, **how)
    backwards = ds.isel(time=slice(None, None, -1))
    before = files(store)
    for keywords in [{"mode": "w"}, {"mode": "w", "group": "g"}, {"mode": "r+", "group": "g"}]:
        with pytest.raises(xb.errors.UnsupportedError, match="load"):
            xb.to_zarr(backwards.drop_vars("time"), store, **keywords)
    assert files(store) == before

    xb.to_zarr(ds, store, group="g2")
    xb.to_zarr(ds.assign(u=ds.t * 2), store, group="g", mode="a")
    assert opened(store, group="g").equals(OLD.assign(u=OLD.t * 2))
    xb.to_zarr(backwards.load(), link, mode="w")
    assert link.is_symlink()
    assert_stored(store, OLD.isel(time=slice(None, None, -1)))
