"""A selection of a result reads what the same selection would have read before the arithmetic."""

import copy
import gc
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.highlevelgraph import HighLevelGraph
from numcodecs import Blosc

import xr_backend as xb
from xr_backend.graph.recipes import base

DIMS, SHAPE = ("time", "lat", "lon"), (40, 32, 48)
COLUMN, VARIABLE = 4, 4 * 4 * 6  # the chunks under one place, and all of a variable's


@pytest.fixture(scope="module")
def winds(tmp_path_factory):
    rng = np.random.default_rng(4)
    coords = {"time": xr.date_range("2001-01-01", periods=40), "lat": np.arange(32.0)}
    data = xr.Dataset({name: (DIMS, rng.random(SHAPE)) for name in "uv"}, coords)
    path = tmp_path_factory.mktemp("late")
    xb.to_zarr(
        data, path, encoding={key: {"chunks": (10, 8, 8), "shards": (20, 32, 48)} for key in "uv"}
    )
    return path, data


def decoded(lazy, expected, **options):
    with xb.counters() as counted:
        result = xb.to_host(lazy).compute(**options)
    xr.testing.assert_allclose(result, expected, rtol=1e-12, atol=1e-12)
    assert xb.explain(lazy).chunks == counted.chunks_decoded
    return counted.chunks_decoded


def points(**positions):
    return {dim: xr.DataArray(along, dims="station") for dim, along in positions.items()}


def without_flox(reduce):
    with xr.set_options(use_flox=False):
        return reduce()


PLACE, BOX = {"lat": 9, "lon": 20}, {"lat": slice(8, 15), "lon": slice(16, 23)}
STATIONS = points(lat=[1, 30], lon=[2, 40])
LATE = {
    "scalar": (lambda ds: (ds.u * 3.6).isel(PLACE), COLUMN),
    "two variables": (lambda ds: np.hypot(ds.u, ds.v).isel(BOX), 2 * COLUMN),
    "one axis after another": (lambda ds: (-ds.u).isel(lon=[3, 1]).isel(lat=slice(8)), COLUMN),
    "stations": (lambda ds: (ds.u - ds.v).isel(STATIONS), 4 * COLUMN),
    "in memory": (lambda ds: (np.cos(ds.lat) * ds.u).isel(PLACE), COLUMN),
    "where": (lambda ds: ds.u.where(ds.v > 0.5).astype("f4").clip(0, 0.7).isel(BOX), 2 * COLUMN),
    "dataset": (lambda ds: ds.assign(speed=(ds.u**2 + ds.v**2) ** 0.5).isel(BOX), 2 * COLUMN),
    "transposed": (lambda ds: (ds.u + 1).T.expand_dims(n=2).isel(PLACE), COLUMN),
    "rechunked": (lambda ds: (ds.u + 1).chunk(time=-1).isel(PLACE), COLUMN),
    "mean": (lambda ds: ds.u.mean("time").isel(BOX), COLUMN),
    "sum": (lambda ds: ds.u.sum("time", min_count=1).isel(BOX), COLUMN),
    "median": (lambda ds: ds.u.median("time").isel(BOX), COLUMN),
    "anomaly": (lambda ds: (ds.u - ds.u.mean("time")).isel(STATIONS), 2 * COLUMN),
    "a day of a zonal mean": (lambda ds: ds.u.mean("lon").isel(time=3), 4 * 6),
    "weighted": (lambda ds: ds.u.weighted(ds.lat).mean(("lat", "lon")).isel(time=3), 4 * 6),
    "diff": (lambda ds: (ds.u * 2).diff("time").isel(PLACE), COLUMN),
    "shift": (lambda ds: ds.u.shift(time=2).isel(PLACE), COLUMN),
    "cumsum": (lambda ds: ds.u.cumsum("time").isel(**PLACE, time=15), 2),
    "rolling": (lambda ds: ds.u.rolling(time=5).mean().isel(PLACE), COLUMN),
    "a day of a rolling mean": (lambda ds: ds.u.rolling(time=5).mean().isel(**PLACE, time=12), 2),
    "scattered points of a rolling mean": (
        lambda ds: ds.u.rolling(time=3).max().isel(points(time=[5, 35], lat=[1, 30], lon=[2, 40])),
        2,
    ),
    "concat": (
        lambda ds: xr.concat([ds.u * 2, ds.v, ds.u.copy(data=np.ones(SHAPE))], "time").isel(PLACE),
        2 * COLUMN,
    ),
    "one of a stack": (lambda ds: xr.concat([ds.u * 2, ds.v], "n").isel(**PLACE, n=0), COLUMN),
    "climatology": (lambda ds: ds.u.groupby("time.month").mean().isel(PLACE), COLUMN),
    "one month of it": (lambda ds: ds.u.groupby("time.month").mean().isel(**PLACE, month=1), 1),
    "without flox": (lambda ds: without_flox(ds.u.groupby("time.month").mean).isel(PLACE), COLUMN),
    "monthly anomaly": (
        lambda ds: (ds.u.groupby("time.month") - ds.u.groupby("time.month").mean()).isel(PLACE),
        COLUMN,
    ),
}


@pytest.mark.parametrize("name", LATE)
def test_it_decodes_only_its_chunks(winds, name):
    (path, data), (analysis, chunks) = winds, LATE[name]
    assert decoded(analysis(xb.open_zarr(path)), analysis(data).compute()) == chunks


@pytest.mark.parametrize("name", ["where", "anomaly", "weighted", "rolling", "monthly anomaly"])
@pytest.mark.parametrize("prototype", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_on_a_cluster(winds, client, name, prototype):
    (path, data), (analysis, chunks) = winds, LATE[name]
    lazy = analysis(xb.open_zarr(path, prototype=prototype))
    assert decoded(lazy, analysis(data), scheduler=client) == chunks


@pytest.mark.parametrize("use_opt_einsum", [True, False])
def test_it_passes_weights_after_another_engine_has_used_some(winds, use_opt_einsum):
    pytest.importorskip("opt_einsum.contract")._infer_backend_class_cached.cache_clear()
    (path, data), (analysis, chunks) = winds, LATE["weighted"]
    with xr.set_options(use_opt_einsum=use_opt_einsum):
        theirs = analysis(data.chunk())
        assert decoded(analysis(xb.open_zarr(path)), theirs.compute()) == chunks


def test_it_passes_the_windows_of_bottleneck(winds):
    from xarray.compat import dask_array_ops

    def move_sum(values, window, min_count, axis):
        padded = np.pad(
            values, [(window - 1, 0) if n == axis else (0, 0) for n in range(values.ndim)]
        )
        return np.lib.stride_tricks.sliding_window_view(padded, window, axis).sum(-1)

    u = xb.open_zarr(winds[0]).u.variable
    sums = dask_array_ops.dask_rolling_wrapper(move_sum, u, axis=0, window=4, min_count=1)
    expected = move_sum(winds[1].u.values, 4, 1, 0)
    assert decoded(xr.DataArray(sums[21:23, 9, 20]), xr.DataArray(expected[21:23, 9, 20])) == 2


def test_one_level_of_a_result_reads_a_part_of_each_chunk(tmp_path):
    values = np.random.default_rng(5).random((1, 20, 200, 300), "f4")
    encoding = {"t": {"chunks": values.shape, "compressors": [Blosc("lz4")]}}
    xr.Dataset({"t": (list("tzyx"), values)}).to_zarr(tmp_path, encoding=encoding, zarr_format=2)
    level = (xb.open_zarr(tmp_path).t - 273).isel(z=7)
    with xb.counters() as counted:
        np.testing.assert_array_equal(level, values[:, 7] - 273)
    assert counted.bytes_read < (tmp_path / "t/0.0.0.0").stat().st_size / 3


TOGETHER = {
    "three reductions": lambda u: [u.mean("time"), u.std("time"), u.max("lon")],
    "anomaly": lambda u: [u - u.mean("time")],
    "every seventh": lambda u: [(u * 2).isel(time=slice(n, None, 7)).sum() for n in range(7)],
    "whole and part": lambda u: [(u + 1).mean(), (u + 1).isel(BOX).mean(), (u + 1).isel(STATIONS)],
    "less its first": lambda u: [(y := u * 2) - y.isel(time=0) - y.isel(PLACE)],
    "bands that cross": lambda u: [(u + 1)[:, :24, :8], (u + 1)[:, 16:, :], (u + 1)[:, :16, 8:]],
}


@pytest.mark.parametrize("name", TOGETHER)
def test_results_that_are_computed_together_decode_each_chunk_once(winds, name):
    lazy = TOGETHER[name](xb.open_zarr(winds[0]).u)
    with xb.counters() as counted:
        results = dask.compute(*lazy)
    for result, expected in zip(results, TOGETHER[name](winds[1].u), strict=True):
        xr.testing.assert_allclose(result, expected, rtol=1e-12, atol=1e-12)
    assert counted.chunks_decoded == VARIABLE


UNNARROWED = {
    "arithmetic": lambda x: np.hypot(x, x.lat) * 2,
    "most of it": lambda x: (x * 2)[1:].T,
    "from every chunk": lambda x: (x * 2)[::5],
    "groups": lambda x: without_flox((x * 2).groupby("time.dayofweek").mean),
    "rolling": lambda x: x.rolling(time=3).mean(),
}


@pytest.mark.parametrize("name", UNNARROWED)
def test_where_nothing_narrows_the_graph_is_no_larger(winds, name, monkeypatch):
    u = xb.open_zarr(winds[0]).u
    graph = UNNARROWED[name](u).data.dask
    monkeypatch.setattr(base, "DEEPEST", 1)
    assert len(graph) <= len(UNNARROWED[name](u).data.dask)


def test_a_write_to_an_operand_or_to_the_result_gives_no_stale_value(winds):
    u, values, host = xb.open_zarr(winds[0]).u.data, winds[1].u.values, np.arange(48.0)
    scale, expected = np.array(2.0), (values + host) * 2
    result = (u + host) * scale
    twin = copy.copy(result)
    u[:, 9, 20], host[:], scale[...] = -1, -1, -1
    np.testing.assert_array_equal(result[:, 9, 20], expected[:, 9, 20])
    result[3] = 7
    assert (result + 1)[3, 9, 20].compute() == 8
    np.negative(twin, out=twin)
    assert twin[3, 9, 20].compute() == -expected[3, 9, 20]


class Sibling(da.Array):
    pass


MASKED = da.from_array(np.ma.masked_greater(np.arange(8.0), 3), 4, asarray=False)
AS_IN_DASK = {
    "permuting einsum": lambda x: np.einsum("tyx->xty", x),
    "transposed product": lambda x: np.einsum("tyx,xyt->tyx", x, x + 1),
    "three operands": lambda x: np.einsum("tyx,yt,y->xyt", x, x[0], x[1, 1]),
    "outer product of small integers": lambda x: (
        np.tensordot(*[(x[0] * 99).astype("i2")] * 2, 0) * 999
    ),
    "complex": lambda x: (1j * (x + 1e6) * x.astype("f4")).astype("c16"),
    "complex by zero": lambda x: 1j / (x * 0),
    "of a broadcast operand": lambda x: x * (1j / (x[0, 0] * 0)),
    "none": lambda x: ~((x * 1) == None),  # noqa: E711
    "masked": lambda x: np.where(x < 0, x, MASKED),
    "masked booleans": lambda x: (x > 0.5) + (MASKED > 1),
    "a list for a setting": lambda x: np.isclose(x.rechunk({2: -1}), 0, atol=[*range(8)]),
    "another subclass": lambda x: (
        np.add(x + 1, s := Sibling(MASKED.dask, MASKED.name, MASKED.chunks, float)) + (s - x * 2)
    ),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Increasing number")
@pytest.mark.parametrize("name", AS_IN_DASK)
def test_points_and_slices_are_what_dask_gives(winds, name):
    cube = xb.open_zarr(winds[0]).u.data[::5, ::4, ::6].rechunk(4)
    ours, plain = (AS_IN_DASK[name](x) for x in (cube, da.from_array(cube.compute(), 4)))
    for key in (np.s_[...], np.s_[..., 1, 2, 7], np.s_[..., 0, :3, -1], np.s_[..., 5, [3, 1], 2:4]):
        found, expected = (x[key].compute(scheduler="sync") for x in (ours, plain))
        assert type(found) is type(expected)
        for part in (lambda x: np.ma.filled(x, 0), np.ma.getmaskarray):
            np.testing.assert_array_equal(part(found), part(expected), strict=True)


def test_what_was_persisted_is_not_read_again(winds):
    ds = xb.open_zarr(winds[0])
    kept = (ds.u * 2).persist()
    assert decoded((kept + ds.v).isel(PLACE), (winds[1].u * 2 + winds[1].v).isel(PLACE)) == COLUMN


def test_a_random_operand_keeps_its_values(winds):
    u = xb.open_zarr(winds[0]).u
    noisy = u + u.copy(data=da.random.random(SHAPE, chunks=(7, 32, 20)))
    assert decoded(noisy.isel(STATIONS), noisy.compute().isel(STATIONS)) == 2 * COLUMN


def test_annotations_stay_with_their_steps(winds):
    u = xb.open_zarr(winds[0]).u.data
    with dask.annotate(priority=3):
        doubled = u * 2
    layers = (doubled + 1)[:, 9, 20].dask.layers
    found = {name.partition("-")[0]: layer.annotations for name, layer in layers.items()}
    assert (found["mul"], found["add"], found["select"]) == ({"priority": 3}, None, None)


def assigned(x):
    x = x * 1
    x[0] = 5
    return x


def smooth(block):
    return block


STOPS = {
    "smooth": lambda x: x.copy(data=x.data.map_blocks(smooth)) * 2,
    "setitem": assigned,
    "reshape": lambda x: x.coarsen(lon=2).mean(),
}


@pytest.mark.parametrize("step", STOPS)
def test_explain_names_the_step_that_stopped_it(winds, step):
    ds = xb.open_zarr(winds[0])
    found = xb.explain((STOPS[step](ds.u) + ds.v[..., 0]).isel(PLACE))
    assert found.chunks == VARIABLE + COLUMN
    assert [line.split(",")[0] for line in found.advice if "does not pass" in line] == [
        f"'u': a selection does not pass {step!r}"
    ]
    assert not xb.explain(STOPS[step](ds.u)).advice


def test_a_long_loop_copies_no_graph_and_lets_go_of_old_steps(winds, monkeypatch):
    x, copied, own = xb.open_zarr(winds[0]).u.data, [], HighLevelGraph.__init__

    def counting(self, layers, *rest):
        copied.append(len(layers))
        own(self, layers, *rest)

    monkeypatch.setattr(HighLevelGraph, "__init__", counting)
    for _ in range(1000):
        x = x + 1
    assert sum(copied) < 10 * 1000
    gc.collect()
    assert sum(isinstance(each, base.Recipe) for each in gc.get_objects()) < 3 * base.DEEPEST
    x.dask.validate()
    assert len(pickle.loads(pickle.dumps(x)).dask.layers) == 1002


def test_long_loops_give_the_same_values(winds):
    def loop(x, steps):
        first = x
        for _ in range(steps):
            x = (x + first * x) * 0.5
        return x.isel(PLACE)

    u = xb.open_zarr(winds[0]).u
    assert decoded(loop(u, 30), loop(winds[1].u, 30)) == COLUMN
    assert decoded(loop(u, 50), loop(winds[1].u, 50)) == VARIABLE


def test_a_stencil_in_a_loop_is_not_made_again_for_each_point(winds):
    def diffuse(x):
        for _ in range(6):
            x = x.roll(lat=1) + x.roll(lon=1) + x.roll(lon=-1)
        return x

    whole = diffuse(xb.open_zarr(winds[0]).u)
    point = whole.isel(PLACE)
    assert len(point.data.dask.layers) < 20 * len(whole.data.dask.layers)
    decoded(point, diffuse(winds[1].u).isel(PLACE))
