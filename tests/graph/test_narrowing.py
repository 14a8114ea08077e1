"""What keeps a read narrow, what shares reads, and how large graphs are."""

import copy
import json
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import xr_backend as xb
from tests import cases
from xr_backend.graph.tasks import ReadTask

ALL = 12 * 4 * 4  # chunks in the climate store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("narrowing")
    return path, cases.write_climate(path)


def decoded(lazy, expected):
    with xb.counters() as counted:
        xr.testing.assert_allclose(lazy.compute(), expected, atol=1e-4)
    return counted.chunks_decoded


KEEPING = {
    "rename": lambda ds: ds.rename(t2m="x").rename(x="t2m"),
    "assign_coords": lambda ds: ds.assign_coords(lon=ds.lon - 180),
    "copy": lambda ds: ds.copy(deep=True),
    "deepcopy": copy.deepcopy,
    "pickle": lambda ds: pickle.loads(pickle.dumps(ds)),
    "align": lambda ds: xr.align(ds, ds.lat[2:], join="inner")[0],
    "sortby": lambda ds: ds.sortby("lat", ascending=False),
    "roll": lambda ds: ds.roll(lon=7, roll_coords=True),
    "expand_dims": lambda ds: ds.expand_dims(member=3),
    "transpose": lambda ds: ds.transpose("lon", "time", "lat"),
    "chunk": lambda ds: ds.chunk(time=-1, lat=3),
    "concat": lambda ds: xr.concat(
        [ds.isel(time=slice(50, None)), ds.isel(time=slice(50))], "time"
    ),
    "squeeze": lambda ds: ds.expand_dims("one").squeeze(),
    "drop_sel": lambda ds: ds.drop_isel(lat=[0, 9]),
}


@pytest.mark.parametrize("operation", KEEPING.values(), ids=KEEPING)
def test_operations_that_keep_the_narrowing(store, operation):
    path, reference = store
    point = {"time": 3, "lat": 1, "lon": 2}
    assert decoded(operation(xb.open_zarr(path)).isel(point), operation(reference).isel(point)) == 1


@pytest.mark.parametrize("parallel", [False, True])
def test_open_mfdataset_keeps_it(store, tmp_path, parallel):
    reference = store[1]
    for n in range(3):
        reference.isel(time=slice(32 * n, 32 * n + 32)).to_zarr(tmp_path / f"{n}.zarr")
    joined = xr.open_mfdataset(f"{tmp_path}/*.zarr", engine="xr_backend", parallel=parallel)
    points = {"time": [70, 1, 40], "lat": xr.DataArray([0, 15]), "lon": xr.DataArray([0, 23])}
    assert decoded(joined.isel(points), reference.isel(points)) == 6


SIBLINGS = {
    "weekday": (lambda x: x.groupby(x.time.dt.day % 7).mean(), 1),
    "month": (lambda x: x.groupby("time.month").mean(), 1),
    "resample": (lambda x: x.resample(time="5D").mean(), 1),
    "diff": (lambda x: x.diff("time"), 1),
    "shift": (lambda x: x - x.shift(time=1), 1),
    "rolling": (lambda x: x.rolling(time=5, center=True).mean(), 1),
    "anomaly": (lambda x: x.groupby("time.month") - x.groupby("time.month").mean(), 2),
}


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("flox", [False, True])
@pytest.mark.parametrize(("operation", "times"), SIBLINGS.values(), ids=SIBLINGS)
def test_siblings_share_reads(tmp_path, operation, times, flox, calendar):
    reference = cases.write_climate(tmp_path, calendar=calendar).t2m.astype("f8")
    with xr.set_options(use_flox=flox):
        lazy = operation(xb.open_zarr(tmp_path).t2m)
        with xb.counters() as counted:
            np.testing.assert_allclose(lazy, operation(reference), atol=1e-3)
    assert ALL <= counted.chunks_decoded <= times * ALL


def test_siblings_within_a_selection_share_reads(store):
    path, reference = store
    region = {"time": slice(3, 30), "lat": slice(1, 7)}
    ours, expected = xb.open_zarr(path).t2m.isel(region), reference.t2m.isel(region)
    assert decoded(ours.diff("time"), expected.diff("time")) == 4 * 2 * 4
    with xr.set_options(use_flox=False):
        means = (x.resample(time="5D").mean() for x in (ours, expected))
        assert decoded(*means) == 4 * 2 * 4


@pytest.mark.filterwarnings("ignore:The specified chunks separate")
@pytest.mark.parametrize("chunks", [{"time": 1}, {"time": 10, "lon": 5}, -1, "auto"], ids=str)
def test_any_blocks_decode_each_chunk_once(store, chunks):
    path, reference = store
    assert decoded(xb.open_zarr(path, chunks=chunks), reference) == ALL


def test_rechunking_a_selection_does_not_enlarge_its_reads(store):
    strip = xb.open_zarr(store[0]).t2m.isel(lat=slice(0, 12)).chunk(time=-1, lat=1)
    reads = [task for task in dict(strip.data.dask).values() if isinstance(task, ReadTask)]
    assert max(task.func.selection.size for task in reads) <= 32 * 8 * 12


ACROSS_THE_CHUNKS = {
    "a series in one block": lambda x: x.isel(lat=1, lon=2).chunk(time=-1),
    "a series from one block": lambda x: x.chunk(-1).isel(lat=1, lon=2),
    "tall blocks": lambda x: x.chunk(time=-1, lat=1, lon=2).isel(lat=[0, 9], lon=slice(4)),
    "scattered steps": lambda x: x.chunk(time=16).isel(time=[90, *range(0, 88, 8)], lat=0),
    "joined": lambda x: xr.concat([x[48:], x[:48]], "time").isel(lat=3, lon=0).chunk(time=-1),
}


def held_by_tasks(lazy):
    """For each task, the number of values in the reads that it needs at once."""
    tasks = dict(lazy.data.dask)
    sizes = {k: t.func.selection.size for k, t in tasks.items() if isinstance(t, ReadTask)}
    return [sum(sizes.get(key, 0) for key in task.dependencies) for task in tasks.values()]


@pytest.mark.parametrize("operation", ACROSS_THE_CHUNKS.values(), ids=ACROSS_THE_CHUNKS)
def test_a_small_block_of_many_chunks_never_holds_them_all(store, operation):
    path, reference = store
    with dask.config.set({"array.chunk-size": 8 * 4 * 6 * 4}):
        lazy = operation(xb.open_zarr(path).t2m)
    assert max(held_by_tasks(lazy)) <= 4 * 8 * 4 * 6
    assert decoded(lazy, operation(reference.t2m).compute()) == xb.explain(lazy).chunks <= 48


@pytest.mark.filterwarnings("ignore:The specified chunks separate")
def test_opening_in_thin_blocks_never_holds_all_their_chunks(store):
    path, reference = store
    with dask.config.set({"array.chunk-size": 8 * 4 * 6 * 4}):
        lazy = xb.open_zarr(path, chunks={"time": -1, "lat": 1, "lon": 3}).t2m[:, :2, :6]
    assert max(held_by_tasks(lazy)) <= 4 * 8 * 4 * 6
    assert decoded(lazy, reference.t2m[:, :2, :6]) == 12


def test_a_named_method_of_rechunking_is_dasks(store):
    array = xb.open_zarr(store[0]).t2m.data.rechunk((-1, 4, 6), method="tasks")
    assert array.name.startswith("rechunk")


def test_writing_to_a_selection_of_everything_leaves_the_original(store):
    path, reference = store
    t2m = xb.open_zarr(path).t2m
    for everything in (np.arange(96), np.ones(96, bool)):
        t2m.isel(time=everything)[0] = -1
    xr.testing.assert_equal(t2m, reference.t2m)


def test_a_selection_sees_a_write_in_place(store):
    array = xb.open_zarr(store[0]).t2m.data
    before = array.copy()
    array[0] = -1
    for seen in (
        array,
        array.copy(),
        pickle.loads(pickle.dumps(array)),
        array.T.T,
        array.rechunk(-1),
    ):
        assert seen[0, 0, 0].compute() == seen.vindex[[0], [1], [2]].compute()[0] == -1
    assert np.concatenate([array, before])[0, 0, 0].compute() == -1
    assert before[0, 0, 0].compute() == store[1].t2m.values[0, 0, 0]
    np.negative(before, out=before)
    assert before[0, 0, 0].compute() == -store[1].t2m.values[0, 0, 0]


def test_a_selection_of_persisted_data_reads_nothing(store):
    path, reference = store
    kept = xb.open_zarr(path).persist()
    assert decoded(kept.isel(time=[5, 1]), reference.isel(time=[5, 1])) == 0


def test_chunks_agree_with_those_of_plain_variables(store):
    ds = xb.open_zarr(store[0])
    ds["plain"] = ds.t2m + 1
    picked = ds.isel(time=[90, 1, 2, 40] * 12, lon=slice(None, None, -5))
    assert picked.chunks["time"] == picked.plain.chunks[0]
    xr.testing.assert_identical(xr.map_blocks(lambda block: block, picked), picked.compute())


def test_comparing_equal_selections_reads_nothing(store):
    ds = xb.open_zarr(store[0])
    with xb.counters() as counted:
        assert ds.t2m.isel(time=[3, 1, 9]).equals(ds.t2m.isel(time=[3, 1, 9]))
        xr.merge([ds, ds.copy()], compat="equals")
    assert counted.requests == 0


def test_arrays_mix_with_each_other_and_with_plain_ones(store):
    path, reference = store
    ours, values = xb.open_zarr(path).t2m.data, reference.t2m.values
    np.testing.assert_array_equal(
        ours[:5] + ours[5:10] + da.ones(24), values[:5] + values[5:10] + np.ones(24)
    )
    mixed = np.concatenate([ours[:2], da.zeros((1, 16, 24)), values[:1]])
    np.testing.assert_array_equal(
        mixed, np.concatenate([values[:2], np.zeros((1, 16, 24)), values[:1]])
    )
    np.testing.assert_array_equal(ours[da.arange(3)], values[:3])
    np.testing.assert_array_equal(
        np.stack([ours[0], ours[9]], -1), np.stack([values[0], values[9]], -1)
    )
    with pytest.raises(IndexError):
        ours[96]


def test_xarray_computes_our_arrays_and_plain_ones_together(store):
    path, reference = store
    ds = xb.open_zarr(path)
    ds["warmer"] = ds.t2m + 1
    xr.testing.assert_equal(ds.compute().warmer, reference.t2m + 1)
    both = xr.apply_ufunc(np.maximum, ds.t2m, ds.warmer, dask="parallelized")
    xr.testing.assert_equal(both, reference.t2m + 1)


def test_selections_keep_annotations(store):
    with dask.annotate(resources={"GPU": 1}):
        ds = xb.open_zarr(store[0])
    array = ds.t2m.isel(time=[1, 50]).roll(lon=3).T.data
    assert array.dask.layers[array.name].annotations == {"resources": {"GPU": 1}}


def test_a_shard_too_large_for_a_block_is_split_on_chunk_edges(store):
    with dask.config.set({"array.chunk-size": 32 * 8 * 12 * 4 - 1}):
        assert xb.open_zarr(store[0]).t2m.data.chunksize == (16, 8, 12)
    with dask.config.set({"array.chunk-size": 1}):
        assert xb.open_zarr(store[0]).t2m.data.chunksize == (8, 4, 6)
    assert xb.open_zarr(store[0]).t2m.data.chunksize == (32, 8, 12)


@pytest.fixture
def archive(tmp_path):
    group = zarr.create_group(tmp_path)
    array = group.create_array(
        "v",
        shape=(80_000, 8),
        chunks=(2, 4),
        shards=(4, 8),
        dtype="i4",
        dimension_names=["t", "x"],
        attributes={"history": json.dumps(list(range(2000)))},
    )
    array[50_001] = np.arange(8)
    return xb.open_zarr(tmp_path, consolidated=False).v


def test_opening_and_selecting_build_no_tasks(archive):
    step = archive.isel(t=50_001)
    assert len(archive.data.dask) == 20_000 + 1
    assert len(step.data.dask) < 10
    assert step.values.tolist() == list(range(8))
    assert (archive + 1)[50_001].values.tolist() == list(range(1, 9))
    assert not archive.data.dask.layers[archive.data.name].is_materialized()
    assert len(pickle.dumps(archive.data.dask)) < 100_000


def test_tasks_are_small_and_the_source_is_there_once(archive):
    for selected in (archive[:100], archive[3:200:3, 1:], archive[[9, 1, 400]].T):
        tasks = dict(selected.data.dask)
        sizes = sorted(len(pickle.dumps(task)) for task in tasks.values())
        assert sizes[-2] < 1000 < 10_000 < sizes[-1]


def test_dasks_processes_scheduler(store):
    picked = xb.open_zarr(store[0]).t2m.isel(time=[3, 50], lat=slice(1, 7))
    computed = picked.compute(scheduler="processes", num_workers=1)
    xr.testing.assert_identical(computed, store[1].t2m.isel(time=[3, 50], lat=slice(1, 7)))
