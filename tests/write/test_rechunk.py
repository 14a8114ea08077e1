"""Layouts, and getting from one to another within a budget."""

import math
import tracemalloc
from contextlib import nullcontext

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import xr_backend as xb
from tests import cases
from tests.cases import choose
from tests.write.oracles import PACKED, assert_stored, files, weather
from xr_backend.api import writing
from xr_backend.stores.local import LocalStore
from xr_backend.write.run import rechunk

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SHAPE = (48, 64, 128)
SERIES = {"t": {"chunks": (-1, 4, 8), "shards": (-1, 8, 16)}}


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    values = np.arange(math.prod(SHAPE), dtype="f4").reshape(SHAPE)
    ds, path = xr.Dataset({"t": (("time", "y", "x"), values)}), tmp_path_factory.mktemp("maps")
    ds.to_zarr(path, encoding={"t": {"chunks": (1, *SHAPE[1:])}})
    return path


@pytest.fixture
def spooled(monkeypatch):
    """The folder and the size of each object that is put in a temporary store."""
    found, put = [], LocalStore._put

    def note(store, key, parts):
        put(store, key, parts)
        if "spool/" in key:
            found.append((store.root, len(store.get(key))))

    monkeypatch.setattr(LocalStore, "_put", note)
    return found


@pytest.mark.parametrize("seed", range(200))
def test_a_plan_keeps_its_budget_and_reads_little(seed):
    rng = np.random.default_rng(seed)
    shape = [int(10**power) for power in rng.uniform(0, 3.5, rng.integers(1, 5))]
    source, target = (
        tuple(rechunk.regular(n, int(n ** choose(rng, [0, 1, rng.random()]))) for n in shape)
        for _ in range(2)
    )
    items = int(math.prod(shape) ** rng.uniform(0.5, 1))
    grids = rechunk.plan(source, target, items, 2**14, items // 2)
    assert rechunk.reread(grids[0], source) <= (2 if len(grids) == 1 else 1)
    assert rechunk.reread(grids[-1], target) == 1
    for grid in grids:
        assert [(edges[0], edges[-1]) for edges in grid] == [(0, n) for n in shape]
        assert rechunk.largest(grid) <= max(items, *map(rechunk.largest, (source, target)))


@pytest.mark.parametrize("years", [1, 10, 100])
def test_the_pieces_of_a_plan_do_not_shrink_as_the_data_grows(years):
    shape, items, piece = (8760 * years, 721, 1440), 2**25, 2**14
    source = tuple(map(rechunk.regular, shape, (1, 721, 1440)))
    target = tuple(map(rechunk.regular, shape, (shape[0], 4, 4)))
    grids = rechunk.plan(source, target, items, piece, items)
    assert len(grids) <= 3
    for first, second in zip(grids, grids[1:], strict=False):  # noqa: RUF007
        pieces = math.prod(len(np.union1d(a, b)) - 1 for a, b in zip(first, second, strict=True))
        assert math.prod(shape) / pieces >= piece / 2


@pytest.mark.parametrize("seed", range(20))
def test_any_view_reaches_any_layout_on_any_budget(tmp_path, seed):
    rng = np.random.default_rng(seed)
    chunks = choose(rng, [(1, 30, 40), (24, 2, 3), (5, 7, 9)])
    values = rng.integers(27000, 29000, (24, 30, 40)) / 100
    ds = xr.Dataset({"t": (("time", "y", "x"), values)})
    ds.to_zarr(tmp_path / "a", encoding={"t": {"chunks": chunks}})
    engine, blocks = choose(rng, ["xr_backend", "zarr"]), choose(rng, [None, {}])
    lazy = xr.open_dataset(tmp_path / "a", engine=engine, chunks=blocks)
    change = choose(
        rng,
        [
            lambda ds: ds,
            lambda ds: ds + 1,
            lambda ds: ds.transpose("x", "time", "y").isel(x=slice(None, None, -1), y=slice(3, 28)),
            lambda ds: xr.concat([ds.isel(time=slice(9, None)), ds.isel(time=[4, 2])], "time"),
        ],
    )
    expected = change(ds)
    shard = [int(n ** choose(rng, [0.4, 1])) for n in expected.t.shape]
    shard[rng.integers(3)] = 2
    encoding = {"shards": shard} | choose(rng, [{}, PACKED])
    keywords = {"memory": choose(rng, [20_000, 50_000, 10**6]), "compute": bool(seed % 4)}
    later = xb.to_zarr(change(lazy), tmp_path / "b", encoding={"t": encoding}, **keywords)
    dask.compute(later)
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "b", engine="zarr"), expected, rtol=1e-9)
    assert not list((tmp_path / "b").glob(".*"))


def test_many_passes_and_an_append(tmp_path, spooled):
    values = np.arange(2 * 128 * 512.0).reshape(256, 512)
    ds = xr.Dataset({"t": (("time", "x"), values)})
    xb.to_zarr(ds.isel(time=slice(3)), tmp_path, encoding={"t": {"shards": (256, 2)}})
    xb.to_zarr(
        ds.isel(time=slice(3, None)).chunk(time=1), tmp_path, append_dim="time", memory=2**15
    )
    assert sum(size for _, size in spooled) == 2 * values[3:].nbytes
    xr.testing.assert_equal(xr.load_dataset(tmp_path, engine="zarr"), ds)


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("engine", ["xr_backend", "zarr"])
def test_maps_become_series_with_each_chunk_decoded_once(
    maps, tmp_path, monkeypatch, engine, chunks
):
    gets, get = [], zarr.storage.LocalStore.get
    ds = xr.open_dataset(maps, engine=engine, chunks=chunks).chunk(time=-1, y=8, x=8)
    monkeypatch.setattr(
        zarr.storage.LocalStore, "get", lambda *a, **k: gets.append(1) or get(*a, **k)
    )
    with xb.counters() as counted:
        xb.to_zarr(ds, tmp_path, memory="400kB")
    assert counted.chunks_decoded + len(gets) == SHAPE[0]
    assert zarr.open_array(tmp_path / "t").chunks == (SHAPE[0], 8, 8)
    assert_stored(tmp_path, xr.load_dataset(maps, engine="zarr"))


@pytest.mark.parametrize("computed", [False, True])
def test_memory_stays_within_twice_the_budget(tmp_path, computed):
    shape, budget = (128, 256, 512), 16 * 10**6
    rows = da.arange(shape[0] * shape[1], dtype="f4", chunks=shape[1]).reshape(*shape[:2], 1)
    ds = xr.Dataset({"t": (("time", "y", "x"), rows + np.zeros(shape[2], "f4"))})
    if not computed:
        xb.to_zarr(ds, tmp_path / "maps")
        ds = xb.open_zarr(tmp_path / "maps")
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=8):
            xb.to_zarr(ds.chunk(time=-1, y=16, x=32), tmp_path / "series", memory=budget)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * budget < ds.nbytes / 2
    found = zarr.open_array(tmp_path / "series/t")[:, :, 77]
    np.testing.assert_array_equal(found.ravel(), np.arange(shape[0] * shape[1]))


@pytest.mark.parametrize("change", [lambda ds: ds.rename(time="day"), xr.Dataset.drop_encoding])
def test_a_source_of_unknown_chunks_is_read_once(maps, tmp_path, monkeypatch, change):
    gets, get = [], zarr.storage.LocalStore.get
    ds = change(xr.open_dataset(maps, engine="zarr")).chunk(y=8, x=8)
    monkeypatch.setattr(
        zarr.storage.LocalStore, "get", lambda *a, **k: gets.append(1) or get(*a, **k)
    )
    xb.to_zarr(ds, tmp_path, memory="400kB")
    assert len(gets) == SHAPE[0]


@pytest.mark.parametrize("engine", ["xr_backend", "zarr"])
def test_a_rechunk_that_dask_must_do_is_pointed_out(maps, tmp_path, engine):
    ds = xr.open_dataset(maps, engine=engine, chunks={}).chunk(time=-1, y=16, x=16)
    with pytest.warns(UserWarning, match=r"Call \.chunk\(\) last"):
        xb.to_zarr(ds - 1, tmp_path, memory="400kB")


def test_what_one_pass_can_do_needs_no_temporary_store(maps, tmp_path, spooled):
    ds = xb.open_zarr(maps)
    xb.to_zarr(ds, tmp_path / "a", encoding=SERIES)
    xb.to_zarr(ds + 1, tmp_path / "b", encoding={"t": {"shards": (3, 32, 64)}}, memory="400kB")
    assert not spooled


@pytest.mark.parametrize("fails", [None, "first pass", "last pass"])
def test_the_temporary_store_goes_where_it_is_told_and_is_removed(
    maps, tmp_path, monkeypatch, spooled, fails
):
    ds, temp = xb.open_zarr(maps), tmp_path / "temp"
    temp.mkdir()
    if fails == "first pass":
        ds["t"].data = ds.t.data.map_blocks(
            lambda b, block_id: b + 1 // (40 - block_id[0]), meta=ds.t.data._meta
        )
    elif fails:
        monkeypatch.setattr(LocalStore, "move", lambda *_: 1 // 0)
    try:
        xb.to_zarr(ds, tmp_path / "s", encoding=SERIES, memory="400kB", temp_store=temp)
        assert not fails
        assert sum(size for _, size in spooled) >= ds.nbytes
    except ZeroDivisionError:
        assert not files(tmp_path)
    assert {folder for folder, _ in spooled} == {str(temp)}
    assert not list(temp.iterdir())


def test_a_budget_that_no_plan_can_keep_is_refused(maps, tmp_path):
    with pytest.raises(xb.errors.LimitError, match=r"variable 't': A shard takes.*memory="):
        xb.to_zarr(xb.open_zarr(maps), tmp_path, encoding={"t": {"shards": SHAPE}}, memory="1MB")
    assert not files(tmp_path)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_progress_is_counted_on_threads_and_a_cluster(maps, place, client, monkeypatch, on_cluster):
    shown = []
    monkeypatch.setattr(writing, "can_show", lambda: True)
    monkeypatch.setattr(writing, "progress_bar", lambda _: nullcontext(lambda *n: shown.append(n)))
    encoding = {"t": {"shards": (-1, 16, 64)}}
    with dask.config.set(scheduler=client if on_cluster else "threads"):
        place.write(xb.open_zarr(maps), encoding=encoding, memory="800kB")
    done, (total, *_) = zip(*shown, strict=True)
    assert list(dict.fromkeys(done)) == list(range(1, total + 1))
    xr.testing.assert_equal(place.read(), xr.load_dataset(maps, engine="zarr"))
    assert not any(key.startswith(".") for key in place.keys())  # noqa: SIM118


@pytest.mark.parametrize(
    ("change", "encoding", "chunks"),
    [
        (lambda ds: ds.chunk(time=-1, lat=4, lon=4), {}, (96, 4, 4)),
        (lambda ds: ds.chunk(time=1, lat=-1, lon=-1) + 1, {}, (1, 16, 24)),
        (lambda ds: ds.chunk(time=(6, 90), lat=4, lon=4), {}, (90, 4, 4)),
        (lambda ds: ds.chunk(time=1).mean(["lat", "lon"]), {}, (96,)),
        (lambda ds: ds.load().chunk(time=10), {}, (10, 16, 24)),
        (lambda ds: ds.chunk(time=-1, lat=4, lon=4), {"t2m": {"dtype": "f4"}}, (96, 4, 4)),
        (lambda ds: ds.chunk(time=-1, lat=4, lon=4), {"t2m": {"chunks": (3, 3, 3)}}, (3, 3, 3)),
    ],
)
def test_blocks_set_the_layout_unless_encoding_does(tmp_path, change, encoding, chunks):
    cases.write_climate(tmp_path / "a")
    xb.to_zarr(change(xb.open_zarr(tmp_path / "a")), tmp_path / "b", encoding=encoding)
    assert zarr.open_array(tmp_path / "b/t2m").chunks == chunks


def test_chunks_that_are_set_on_a_variable_win_over_its_blocks_and_old_shards(tmp_path):
    cases.write_climate(tmp_path / "a")
    ds = xb.open_zarr(tmp_path / "a").chunk(time=10)
    ds.t2m.encoding["chunks"] = (7, 5, 5)
    xb.to_zarr(ds, tmp_path / "b")
    assert zarr.open_array(tmp_path / "b/t2m").chunks == (7, 5, 5)


def test_a_large_block_of_series_is_cut_across_and_not_in_time(tmp_path):
    values = da.zeros((87600, 720, 1440), dtype="f4", chunks=(-1, 60, 60))
    xb.to_zarr(xr.Dataset({"t": (("time", "y", "x"), values)}), tmp_path, compute=False)
    stored = zarr.open_array(tmp_path / "t")
    assert stored.chunks[0] == 87600
    assert 4 * math.prod(stored.chunks) <= 2**20


@pytest.mark.parametrize("first", ["in memory", "from a file"])
def test_a_store_that_grows_opens_in_as_few_requests_as_at_first(tmp_path, web, first):
    def hours(start, count):
        ds = weather(count, np.datetime64("2020-01-01") + np.timedelta64(start, "h"), "h")
        ds.time.attrs["bounds"] = "edges"
        return ds.assign(edges=ds.time + xr.DataArray(np.array([0, 1], "m8[h]"), dims="side"))

    def requests():
        web.requests.clear()
        xb.open_zarr(f"{web.url}/s")
        return len(web.requests)

    step = hours(0, 1)
    if first == "from a file":
        step.to_zarr(tmp_path / "first", encoding={"time": {"units": "hours since 2020-01-01"}})
        step = xb.open_zarr(tmp_path / "first")
    xb.to_zarr(step, tmp_path / "s")
    at_first = requests()
    xb.to_zarr(hours(1, 1), tmp_path / "s", append_dim="time")
    xb.to_zarr(hours(2, 2400), tmp_path / "s", append_dim="time")
    assert requests() == at_first
    assert xb.open_zarr(tmp_path / "s").time.equals(hours(0, 2402).time)
