"""Modes, groups, regions and appends, on each kind of store and block."""

import importlib.util
import inspect
import subprocess
import sys
import threading

import dask
import numpy as np
import pytest
import xarray as xr
import zarr

import xr_backend as xb
from tests.write.oracles import LAYOUT, PACKED, assert_stored, files, weather
from xr_backend.stores.local import LocalStore

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def saved(tmp_path):
    xb.to_zarr(weather(), tmp_path / "s", encoding={"t": LAYOUT})
    return tmp_path / "s"


@pytest.mark.parametrize("blocks", [{"time": 1}, {"time": 5, "lat": 4, "lon": 7}, -1])
def test_each_shard_is_written_once_and_never_read(tmp_path, monkeypatch, blocks):
    written, put = [], LocalStore._put
    monkeypatch.setattr(LocalStore, "_put", lambda *args: (written.append(args[1]), put(*args)))
    with xb.counters() as counted:
        assert xb.to_zarr(weather().chunk(blocks), tmp_path, encoding={"t": LAYOUT}) is None
    shards = [key.partition("/t/c/")[2] for key in written if "/t/c/" in key]
    assert (len(shards), len(set(shards)), counted.chunks_decoded) == (12, 12, 0)
    assert_stored(tmp_path, weather())


def test_modes(saved):
    with pytest.raises(FileExistsError, match="mode='w'"):
        xb.to_zarr(weather(), saved)
    extra = xr.Dataset({"u": ("lat", np.arange(9))}, {"height": 2.0}, {"more": 1})
    with pytest.raises(xb.errors.NotFoundError, match="mode='a'"):
        xb.to_zarr(extra, saved, mode="r+")
    xb.to_zarr(extra, saved, mode="a")
    expected = xr.merge([weather(), extra], combine_attrs="no_conflicts")
    assert_stored(saved, expected)
    xb.to_zarr((weather() + 1).assign_attrs(by="them"), saved, mode="r+")
    assert_stored(saved, expected.assign(t=expected.t.copy(data=expected.t.values + 1)))
    xb.to_zarr(extra, saved, mode="w")
    assert_stored(saved, extra)
    assert [path.name for path in saved.parent.iterdir()] == ["s"]
    assert not (saved / "t").exists()


@pytest.mark.parametrize("mode", ["a", "a-"])
def test_appends_are_xarrays(saved, tmp_path, mode):
    xb.to_zarr(xr.Dataset({"mask": 0}), saved, mode="a")
    weather().assign(mask=0).to_zarr(tmp_path / "theirs")
    for days, start in [(3, "2020-02-01"), (0, "2020-03-01"), (6, "2020-04-01")]:
        more = weather(days, start).assign(mask=days)
        xb.to_zarr(more.chunk(time=2), saved, append_dim="time", mode=mode)
        more.to_zarr(tmp_path / "theirs", append_dim="time", mode=mode)
    assert_stored(saved, xr.load_dataset(tmp_path / "theirs", engine="zarr"))


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        (lambda ds: ds.drop_vars("time"), {"append_dim": "time"}, "left shorter"),
        (lambda ds: ds.assign(u=ds.t), {"append_dim": "time"}, "It is new"),
        (lambda ds: ds.isel(lon=[0]), {"append_dim": "time"}, "'lon' has length 1"),
        (lambda ds: ds.expand_dims("z"), {"append_dim": "z"}, "any stored dimension"),
        (lambda ds: ds, {"append_dim": "z"}, "no dimension"),
        (lambda ds: ds, {"append_dim": "time", "mode": "w"}, "mode must be"),
        (lambda ds: ds, {"mode": "a", "encoding": {"t": PACKED}}, "exists already"),
        (lambda ds: ds.rename(lon="x"), {"mode": "a"}, "stored with"),
        (lambda ds: ds, {"mode": "a", "group": "t/x"}, "is an array"),
        (lambda ds: ds, {"mode": "r+", "group": "nowhere"}, "no group"),
        (lambda ds: ds, {"mode": "w", "group": "../x"}, "inside the store"),
        (lambda ds: ds, {"mode": "w", "encoding": {"u": {}}}, "no such variable"),
        (lambda ds: ds.rename(t=".."), {"mode": "w"}, "does not allow"),
        (lambda ds: ds.rename(t=""), {"mode": "w"}, "does not allow"),
        (lambda ds: ds.rename(t="zarr.json"), {"mode": "w"}, "does not allow"),
        (lambda ds: ds.assign_attrs(a=object()), {"mode": "w"}, "attribute 'a'"),
        (lambda ds: ds.stack(z=["time", "lat"]), {"mode": "w"}, "MultiIndex"),
        (lambda ds: ds, {"mode": "w", "zarr_format": 2}, "only Zarr v3"),
        (lambda ds: ds, {"mode": "r+", "zarr_format": 2}, "no group"),
        (lambda ds: ds, {"mode": "w", "chunkmanager_store_kwargs": {"regions": 1}}, "regions"),
        (lambda ds: ds, {"mode": "w", "memory": "much"}, "memory must be"),
        (lambda ds: ds.rename(t=".writes"), {"mode": "w"}, "does not allow"),
        (lambda ds: ds.isel(time=[0, 2]), {"region": "auto"}, "side by side"),
        (lambda ds: ds.assign_coords(lat=ds.lat + 1), {"region": "auto"}, "Not all values"),
        (lambda ds: ds, {"region": {"time": slice(0, 4)}}, "has length 12, but 4"),
        (lambda ds: ds, {"region": {"time": slice(0, 12, 2)}}, "step 1"),
        (lambda ds: ds.assign(u=1), {"region": {"time": slice(0, 12)}}, "drop_vars"),
    ],
)
def test_a_refused_write_changes_nothing(saved, change, keywords, message):
    before = files(saved.parent)
    with pytest.raises((ValueError, FileExistsError, NotImplementedError), match=message):
        xb.to_zarr(change(weather() + 1), saved, **keywords)
    assert files(saved.parent) == before


def test_a_variable_is_replaced_by_one_with_more_dimensions(tmp_path):
    for ds in (xr.Dataset({"t": 1.0}), weather()):
        xb.to_zarr(ds, tmp_path, mode="w")
        assert_stored(tmp_path, ds)


def test_blocks_of_unknown_size_are_refused(tmp_path):
    values = weather().t.chunk().data.ravel()
    with pytest.raises(xb.errors.UnsupportedError, match="compute_chunk_sizes"):
        xb.to_zarr(xr.Dataset({"t": ("x", values[values > 280])}), tmp_path)


def test_regions(saved):
    expected = weather()
    for part, keywords in [
        ({"time": slice(4, 8)}, {"region": {"time": slice(4, 8)}}),
        ({"time": slice(8, 12), "lat": slice(6, 9)}, {"region": "auto"}),
        ({"time": slice(1, 7)}, {"region": {"time": "auto"}}),
    ]:
        expected.t[part] += 1
        xb.to_zarr(expected.isel(part).chunk(time=1), saved, **keywords)
        assert_stored(saved, expected)


def test_keywords_of_xarray(tmp_path):
    tree = xr.DataTree.from_dict({"/": weather(), "/a": xr.Dataset({"u": ("lat", np.arange(9))})})
    ran_in = set()
    tree["t"] = tree.t.chunk(time=4).map_blocks(lambda t: ran_in.add(threading.get_ident()) or t)
    keywords = {"zarr_format": 3, "align_chunks": True, "write_empty_chunks": None}
    keywords["chunkmanager_store_kwargs"] = {"scheduler": "synchronous", "lock": False}
    xb.to_zarr(tree, tmp_path, consolidated=False, write_inherited_coords=True, **keywords)
    assert ran_in == {threading.get_ident()}
    assert "consolidated_metadata" not in (tmp_path / "zarr.json").read_text()
    assert "lat" in zarr.open_group(tmp_path / "a")
    xb.to_zarr(xr.Dataset(), tmp_path, mode="a", consolidated=True)
    xb.to_zarr(xr.Dataset({"v": 1}), tmp_path, mode="a", consolidated=False)
    assert_stored(tmp_path, weather().assign(v=1))


def test_every_keyword_of_xarray_is_taken():
    ours = inspect.signature(xb.to_zarr).parameters.keys() | {"self", "kwargs"}
    for theirs in (xr.Dataset.to_zarr, xr.DataArray.to_zarr, xr.DataTree.to_zarr):
        assert inspect.signature(theirs).parameters.keys() <= ours


@pytest.mark.parametrize("compute", [True, False])
def test_arrays_of_the_dask_array_package(tmp_path, compute):
    script = f"""
import pathlib, sys, dask, dask_array as da, dask_array.xarray, numpy as np, xarray as xr
import xr_backend as xb
dask_array.xarray.register()
store, stored = pathlib.Path(sys.argv[1]), []
def note(block):
    stored.append(len(list(store.glob("rows/c/*"))))
    return block
values = da.arange(4096.0, chunks=512).reshape(64, 64)
rows = values.map_blocks(note, dtype="f8", meta=np.empty((0, 0)))
ds = xr.Dataset({{"rows": (("y", "x"), rows), "columns": (("y", "x"), values.rechunk((64, 4)))}})
with dask.config.set(scheduler="synchronous"):
    later = xb.to_zarr(ds, store, memory="16kB", compute={compute})
    assert {compute} or not stored
    later is None or later.compute()
assert 0 < max(stored), "all blocks were computed before any was stored"
"""
    if not importlib.util.find_spec("dask_array"):
        pytest.skip("needs dask-array")
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    values = ("y", "x"), np.arange(4096.0).reshape(64, 64)
    assert_stored(tmp_path, xr.Dataset({"rows": values, "columns": values}))


def test_a_template_is_filled_by_computing(tmp_path):
    delayed = xb.to_zarr(weather().chunk(time=5), tmp_path, compute=False)
    template = xr.load_dataset(tmp_path, engine="zarr")
    xr.testing.assert_equal(template, weather() * np.nan)
    delayed.compute()
    assert_stored(tmp_path, weather())
    xb.to_zarr((weather() + 1).chunk(), tmp_path, mode="w", compute=False).compute()
    xr.testing.assert_equal(xr.load_dataset(tmp_path, engine="zarr"), weather() + 1)


def test_a_cluster_of_processes_loses_nothing(tmp_path, client):
    ds = weather(40).assign(step=("time", np.arange(40)))
    xb.to_zarr(ds.assign(t=ds.t.chunk(time=2), step=ds.step * 0), tmp_path / "a", compute=False)
    parts = [ds.isel(time=slice(n, n + 2)) for n in range(0, 40, 2)]
    client.gather(
        [client.submit(xb.to_zarr, part, tmp_path / "a", region="auto") for part in parts]
    )
    assert_stored(tmp_path / "a", ds)
    with dask.config.set(scheduler=client):
        for _ in range(2):
            source = xb.open_zarr(tmp_path / "a")
            xb.to_zarr(source, tmp_path / "b", mode="w", encoding={"t": LAYOUT})
        with pytest.raises(xb.errors.UnsupportedError, match="another process"):
            xb.to_zarr(source, {})
    assert_stored(tmp_path / "b", ds)


def test_processes_add_variables_side_by_side(saved, client):
    parts = [weather().rename(t=f"t{n}") for n in range(12)]
    client.gather([client.submit(xb.to_zarr, part, saved, mode="a") for part in parts])
    found = xb.open_zarr(saved, consolidated=True, missing_chunks="raise")
    xr.testing.assert_equal(found, xr.merge([weather(), *parts]))


def test_groups_and_trees(tmp_path):
    child = xr.Dataset({"u": ("time", np.arange(12))})
    tree = xr.DataTree.from_dict({"/": weather(), "/a": child, "/a/b": child, "/c/d": child})
    xb.to_zarr(tree, tmp_path, encoding={"/a": {"u": {"chunks": 5}}})
    xb.to_zarr(child + 1, tmp_path, group="e/f")
    xb.to_zarr(child + 2, tmp_path, group="/a", mode="w")
    tree["e/f"], tree["a"] = xr.DataTree(child + 1), xr.DataTree(child + 2)
    part = tree.isel(time=slice(3, 5)) * 2
    xb.to_zarr(part, tmp_path, region="auto")
    xb.to_zarr(tree.isel(time=[0]), tmp_path, append_dim="time")
    for engine in ("zarr", "xr_backend"):
        for consolidated in (True, False):
            found = xr.open_datatree(tmp_path, engine=engine, consolidated=consolidated).load()
            xr.testing.assert_equal(found.isel(time=slice(3, 5)), part)
            same = [0, 1, 2, *range(5, 12)]
            xr.testing.assert_identical(found.isel(time=[*same, 12]), tree.isel(time=[*same, 0]))


@pytest.mark.parametrize("name", ["t", None, "time"])
def test_a_data_array(tmp_path, name):
    array = weather().t.rename(name)
    xb.to_zarr(array, tmp_path)
    xr.testing.assert_identical(xr.load_dataarray(tmp_path, engine="zarr"), array)


def test_v2_takes_values_but_no_metadata(tmp_path):
    weather().to_zarr(tmp_path, zarr_format=2)
    xb.to_zarr(weather() + 1, tmp_path, region="auto")
    for keywords in [{"append_dim": "time"}, {"group": "g"}]:
        with pytest.raises(xb.errors.UnsupportedError, match="convert"):
            xb.to_zarr(weather(), tmp_path, **keywords)
    xr.testing.assert_equal(xr.load_dataset(tmp_path, engine="zarr"), weather() + 1)
    xb.to_zarr(weather(), tmp_path, mode="w")
    assert_stored(tmp_path, weather())


@pytest.mark.parametrize("kind", ["s3", "dict", "memory", "icechunk"])
def test_other_stores(request, kind):
    options = {}
    if kind == "s3":
        bucket = request.getfixturevalue("s3")
        store, options = f"{bucket.url}/a/b", {"storage_options": bucket.options}
    elif kind == "icechunk":
        icechunk = pytest.importorskip("icechunk")
        repository = icechunk.Repository.create(icechunk.in_memory_storage())
        store = repository.writable_session("main").store
    else:
        store = {} if kind == "dict" else zarr.storage.MemoryStore()
    xb.to_zarr(weather(20).assign(old=1), store, **options)
    xb.to_zarr(weather().isel(time=slice(7)), store, mode="w", encoding={"t": LAYOUT}, **options)
    xb.to_zarr(weather().isel(time=slice(7, 12)).chunk(time=2), store, append_dim="time", **options)
    with pytest.raises(xb.errors.UnsupportedError, match="still to be read"):
        xb.to_zarr(xb.open_zarr(store, **options) + 1, store, mode="w", **options)
    for engine in ("zarr", "xr_backend"):
        xr.testing.assert_identical(xr.load_dataset(store, engine=engine, **options), weather())


def test_a_zip_store(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        xb.to_zarr(weather(), store)
    xr.testing.assert_identical(xb.open_zarr(tmp_path / "a.zip").load(), weather())


@pytest.mark.parametrize("chunks", [None, {}])
def test_cupy_blocks(saved, tmp_path, cupy, chunks):
    ds = xr.open_dataset(saved, engine="xr_backend", chunks=chunks, prototype="cupy")
    with xb.counters() as copying:
        xb.to_zarr(ds, tmp_path / "copy")
    assert (copying.uploads, copying.downloads) == (0, 0)
    assert_stored(tmp_path / "copy", weather())

    result = (ds + 1).isel(time=slice(1, None))
    with xb.counters() as counted:
        xb.to_zarr(result, tmp_path / "result", encoding={"t": PACKED | LAYOUT})
    assert 1 <= counted.downloads <= (1 if chunks is None else result.t.data.npartitions)
    found = xr.load_dataset(tmp_path / "result", engine="zarr")
    np.testing.assert_allclose(found.t, weather().t[1:] + 1, atol=0.00501, rtol=0)
