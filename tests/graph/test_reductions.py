"""Reductions give NumPy's values in Dask's types, from packed values, and in few tasks."""

import itertools
import warnings

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.callbacks import Callback

import xr_backend as xb
from tests import cases
from xr_backend.graph import fold_layer, folded_read, tasks
from xr_backend.graph.recipes import folds

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::xarray.SerializationWarning", "ignore:Consolidated"
)

PROTOTYPES = ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)]
PACKING = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -32768}
NAMES = [nan + name for name in ("sum", "mean", "min", "max", "var", "std") for nan in ("", "nan")]


def real_store(path, rng):
    for attempt in itertools.count():
        array = cases.write_random_store(path / str(attempt), rng, cf=True, min_dims=1)
        if array.dtype.kind in "iuf" or (array.dtype == bool and array.metadata.zarr_format == 3):
            break
    for value in (np.nan, np.nan, np.inf)[: rng.integers(4) * (array.dtype.kind == "f")]:
        array[tuple(int(rng.integers(n)) for n in array.shape)] = value
    return path / str(attempt)


def check_random_reductions(path, seed, monkeypatch, **keywords):
    rng = np.random.default_rng(seed)
    # Small limits give these small arrays the many slabs, tasks and merges of large ones.
    monkeypatch.setattr(folded_read, "_SLAB_BYTES", cases.choose(rng, [50, 2**22]))
    monkeypatch.setattr(fold_layer, "_FAN_IN", range(2, 4))
    monkeypatch.setattr(folds, "DEEP", 2)
    keywords |= cases.choose(rng, [{}, {}, {"missing_chunks": "nan"}, {"unpack_dtype": "float32"}])
    ours = xb.open_zarr(real_store(path, rng), **keywords).v
    if (selected := cases.random_step(rng, ours.sizes)(ours)).size and selected.ndim:
        ours = selected
    ours, values = ours.data, xb.to_host(ours.compute()).values
    if values.dtype == np.float16:
        return
    for name in rng.choice(NAMES, 4):
        axis = tuple(n for n in range(ours.ndim) if rng.random() < 0.5) or None
        options = {"axis": axis, "keepdims": rng.random() < 0.2}
        options |= {"ddof": 1} if name.endswith("var") and rng.random() < 0.5 else {}
        with dask.config.set({"array.chunk-size": cases.choose(rng, ["300B", "128MiB"])}):
            lazy = getattr(np, name)(ours, **options)
            found = xb.to_host(lazy.compute(scheduler="sync"))
        like = getattr(da, name)(da.from_array(values, ours.chunks), **options)
        assert (lazy.chunks, lazy.dtype, found.dtype) == (like.chunks, like.dtype, like.dtype)
        exact = getattr(np, name)(
            values.astype(np.longdouble) if like.dtype.kind == "f" else values, **options
        )
        scale = np.abs(values.astype(float))[np.isfinite(values)].sum() if "m" in name else 0
        tolerance = 8 * np.finfo(like.dtype).eps if like.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            found, exact.astype(like.dtype), 100 * tolerance, scale * tolerance
        )


@pytest.mark.parametrize("seed", range(60))
def test_on_the_host(tmp_path, seed, monkeypatch):
    check_random_reductions(tmp_path, seed, monkeypatch)


@pytest.mark.parametrize("seed", range(100, 108))
def test_on_a_gpu(tmp_path, seed, monkeypatch, cupy):
    check_random_reductions(tmp_path, seed, monkeypatch, prototype="cupy")


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    path = tmp_path_factory.mktemp("packed")
    values = cases.write_climate(path, **PACKING)
    values.t2m[:, 2:5, 3] = values.t2m[7:40, 9] = np.nan
    xb.to_zarr(values, path, mode="w")
    return path, xr.load_dataset(path, engine="zarr").t2m


def area(x):
    return np.cos(np.deg2rad(x.lat))


FROM_PACKED = {
    "mean": lambda x: x.mean("time"),
    "sum": lambda x: x.sum(("lat", "time"), min_count=40),
    "with NaN": lambda x: x.std("time", skipna=False, ddof=1),
    "range": lambda x: x.max("time") - x.min("time"),
    "count": lambda x: x.count("lon"),
    "frost": lambda x: (x < 273.15).sum("time"),
    "share of mild days": lambda x: ((x >= 275) & (285.5 > x)).mean("time"),  # noqa: SIM300
    "of a box": lambda x: x[3:90, ::-1, 2:].T.var("time"),
    "weighted": lambda x: x.weighted(area(x)).mean(("lat", "lon")),
    "weighted sum": lambda x: x.weighted(area(x) * x.lon).sum(("lat", "lon")),
    "climatology": lambda x: x.groupby("time.dayofweek").mean(),
    "resampled": lambda x: x.resample(time="MS").std(),
}


@pytest.mark.parametrize("prototype", PROTOTYPES)
@pytest.mark.parametrize("name", FROM_PACKED)
def test_no_block_is_unpacked_and_each_chunk_is_decoded_once(packed, name, prototype, monkeypatch):
    field, types, own = xb.open_zarr(packed[0], prototype=prototype).t2m, set(), tasks.read_block
    lazy = FROM_PACKED[name](field)
    for module in (tasks, folded_read):
        monkeypatch.setattr(
            module, "read_block", lambda s, *a, **k: types.add(s.dtype) or own(s, *a, **k)
        )
    with xb.counters() as counted:
        result = lazy.compute()
    assert types == {np.dtype("int16")}
    assert (counted.chunks_decoded, counted.downloads) == (192, 0)
    xr.testing.assert_allclose(xb.to_host(result), FROM_PACKED[name](packed[1]), rtol=1e-11)


def test_from_a_server_on_a_cluster(web, client):
    expected = cases.write_climate(web.root / "s", **PACKING).t2m
    field = xb.open_zarr(f"{web.url}/s").t2m
    for name in ("range", "weighted", "resampled"):
        web.requests.clear()
        found = FROM_PACKED[name](field).compute(scheduler=client)
        xr.testing.assert_allclose(found, FROM_PACKED[name](expected), rtol=1e-11)
        assert len(web.requests) == 12


EDGES = np.array([np.nan, -np.inf, -1, -0.0, 0.1, np.nextafter(np.float32(0.1), 0), 1, 300, np.inf])
LIMITS = [0.1, np.float64(0.1), np.float32(0.1), 0, True, -1, 300, 0.5, 1e300, np.inf, np.nan]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u2", "i8", "?"])
def test_counts_of_comparisons_are_numpys(tmp_path, dtype):
    with warnings.catch_warnings(action="ignore"):
        values = np.tile(EDGES, 2).astype(dtype)
    zarr.create_array(tmp_path, data=values)
    x = xb.open_array(tmp_path).to_dask()
    ufuncs = [np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal]
    tests = [lambda a, f=f, n=n: f(a, n) for f in ufuncs for n in LIMITS]
    tests += [lambda a: ~(0.1 < a), np.isnan, np.isfinite, lambda a: ~(a < 1) & (a != 300)]  # noqa: SIM300
    found = dask.compute(*(test(x).sum() for test in tests), scheduler="sync")
    assert list(found) == [test(values).sum() for test in tests]


def test_sums_of_float32_are_taken_in_float64_and_of_integers_are_exact(tmp_path):
    singles = np.full((4000, 3), 0.1, "f4")
    zarr.create_array(tmp_path / "f", data=singles, chunks=(1000, 3))
    found = xb.open_array(tmp_path / "f").to_dask().sum(0).compute()
    np.testing.assert_array_equal(found, singles.sum(0, "f8").astype("f4"), strict=True)
    zarr.create_array(tmp_path / "i", data=(longs := 2**57 + np.arange(40)))
    x = xb.open_array(tmp_path / "i").to_dask()
    assert dask.compute(x.sum(), x.max(), (x > longs[7]).sum()) == (longs.sum(), longs[-1], 32)


@pytest.mark.parametrize("skipna", [True, False])
def test_weights_meet_nan_and_infinities_as_in_numpy(tmp_path, skipna):
    rows = [[1, 2, 3], [np.nan, 2, 3], [1, 2, np.inf], [np.inf, 2, 3], [np.nan] * 3]
    data = xr.Dataset({"v": (("t", "x"), rows)})
    xb.to_zarr(data, tmp_path)
    weights = xr.DataArray([1.0, 3, 0], dims="x")
    found, expected = (
        x.v.weighted(weights).mean("x", skipna=skipna) for x in (xb.open_zarr(tmp_path), data)
    )
    xr.testing.assert_allclose(found, expected)


GROUPS = {
    "sorted": lambda x: x.groupby("time.month"),
    "in turn": lambda x: x.groupby("time.dayofweek"),
    "one each": lambda x: x[:40].groupby("time.dayofyear"),
    "some empty": lambda x: x.isel(time=np.r_[:10, 50:90]).resample(time="9D"),
    "some left out": lambda x: x.groupby_bins("lat", [-80, -70, -69, 0, 30]),
}
STATISTICS = [
    *((name, {}) for name in ("mean", "sum", "count", "min", "max", "var", "prod")),
    *((name, {"skipna": False}) for name in ("mean", "sum", "max", "std")),
    ("sum", {"min_count": 4}),
    ("std", {"ddof": 1}),
]


@pytest.mark.parametrize("kind", ["float", "int", "bool"])
@pytest.mark.parametrize("grouping", GROUPS)
def test_groups_are_floxs(packed, grouping, kind):
    prepare = {
        "float": lambda x: x,
        "int": lambda x: x.fillna(0).astype("i2"),
        "bool": lambda x: x > 280,
    }[kind]
    field = xb.open_zarr(packed[0]).t2m[:, :, :12]
    plain = packed[1][:, :, :12].chunk(field.chunksizes)
    for name, options in STATISTICS[:: 1 if kind == "float" else 2]:
        with dask.config.set({"array.chunk-size": "30kB"}):
            found, expected = (
                getattr(GROUPS[grouping](prepare(x)), name)(**options) for x in (field, plain)
            )
            assert (found.chunks, found.dtype) == (expected.chunks, expected.dtype)
            computed = (each.compute(scheduler="sync") for each in (found, expected))
            xr.testing.assert_allclose(*computed, rtol=1e-6 if kind == "int" else 1e-9, atol=1e-9)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps")
    return path, cases.write_climate(path, days=400, chunks=(1, 16, 24), shards=None).t2m


OF_MAPS = {
    "load": lambda x: x,
    "arithmetic": lambda x: x * 2 - x.lat,
    "series": lambda x: x.isel(lat=3, lon=4),
    "mean": lambda x: x.mean("time"),
    "mean of each": lambda x: (x - 273).weighted(area(x)).mean(("lat", "lon")),
    "anomaly": lambda x: (x - x.mean("time")).std("time"),
    "climatology": lambda x: x.groupby("time.month").mean(),
}


@pytest.mark.parametrize("name", OF_MAPS)
def test_many_small_chunks_take_few_tasks(maps, name):
    field = xb.open_zarr(maps[0]).t2m
    lazy = OF_MAPS[name](field)
    assert lazy.chunks == OF_MAPS[name](maps[1].chunk(time=1)).chunks
    for compute in (lambda: lazy.values, lambda: lazy.compute().values):
        ran = []
        with Callback(pretask=lambda key, *_, ran=ran: ran.append(key)), xb.counters() as counted:
            np.testing.assert_allclose(compute(), OF_MAPS[name](maps[1].astype(float)), 1e-4)
        assert len(ran) < 50
        assert counted.chunks_decoded == xb.explain(lazy).chunks == 400
    assert xb.explain(lazy).tasks < 50


@pytest.mark.parametrize("name", ["min", "max", "mean", "std"])
def test_a_result_that_turns_out_to_be_packed_values_is_unpacked(tmp_path, name):
    values = cases.write_climate(tmp_path, chunks=(1, 16, 24), shards=None, **PACKING).t2m
    field = xb.open_zarr(tmp_path).t2m
    first = xr.concat([field, field + 1], "n").isel(n=0)
    xr.testing.assert_allclose(getattr(first, name)("time"), getattr(values, name)("time"))


def test_weights_that_are_reductions_of_the_same_blocks(packed):
    def regression(x):
        return xr.dot(x, x.mean(("lat", "lon")), dim="time")

    xr.testing.assert_allclose(regression(xb.open_zarr(packed[0]).t2m), regression(packed[1]))


def test_a_batch_shares_its_reads_with_the_blocks(maps):
    field = xb.open_zarr(maps[0]).t2m
    with xb.counters() as counted:
        dask.compute(field.mean("time"), field.max(("lat", "lon")), field.data.map_blocks(abs))
    assert counted.chunks_decoded == 400


def test_a_clone_reads_again_and_gives_the_same(packed):
    from dask.graph_manipulation import clone

    mean = xb.open_zarr(packed[0]).t2m.mean("time").data
    mean.dask.validate()
    with xb.counters() as counted:
        first, second = dask.compute(mean, clone(mean))
    np.testing.assert_array_equal(first, second)
    assert counted.chunks_decoded == 2 * 192
