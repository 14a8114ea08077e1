"""Everyday xarray code gives the same result on CuPy blocks, and says if it leaves the GPU."""

import warnings

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests.device import DEVICES
from tests.gpu.analyses import GROUPED, MAP, ON_DEVICE, ON_HOST
from tests.gpu.conftest import PACKING, open_field

pytestmark = [
    pytest.mark.usefixtures("cupy", "fresh_warnings"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "error:.* ran on the host"),
]
with_and_without_dask = pytest.mark.parametrize("chunks", [{}, None], ids=["dask", "eager"])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    rng = np.random.default_rng(3)
    values = rng.normal(280, 10, (70, 8, 12))
    values[rng.random(values.shape) < 0.05] = np.nan
    coords = {
        "time": xr.date_range("2001-01-01", periods=70, freq="6D"),
        "lat": np.linspace(-70, 70, 8),
        "lon": np.arange(12) * 30.0,
    }
    encoding = {"t2m": {"chunks": (10, 4, 6), "shards": (40, 8, 12), **PACKING}}
    path = tmp_path_factory.mktemp("analyses")
    dataset = xr.Dataset({"t2m": (tuple(coords), values)}, coords)
    dataset.to_zarr(path, encoding=encoding, consolidated=False)
    return path


def by_zarr(store):
    return xr.load_dataset(store, engine="zarr", consolidated=False).t2m


def blocks(result):
    variables = [result] if isinstance(result, xr.DataArray) else result.values()
    return [variable.data for variable in variables]


def assert_same(result, expected):
    """`result` may be lazy, so that `to_host` is tried on a graph too."""
    result = xb.to_host(result).compute()
    assert [(type(x), x.dtype) for x in blocks(result)] == [
        (np.ndarray, x.dtype) for x in blocks(expected)
    ]
    xr.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-9)


def assert_stays_on_the_device(analysis, store, chunks):
    from tests import emulated_gpu

    expected = analysis(open_field(store, chunks=chunks, prototype="numpy")).compute()
    field = open_field(store, chunks=chunks)
    if DEVICES.emulated:
        emulated_gpu.reset_counters()
    result = analysis(field).compute()
    if DEVICES.emulated:
        assert emulated_gpu.counters().device_to_host_bytes < field.nbytes / 20
    assert {type(x) for x in blocks(result)} == {type(xb.to_device(np.ones(1)))}
    assert_same(result, expected)


@with_and_without_dask
@pytest.mark.parametrize("name", ON_DEVICE)
def test_an_analysis_stays_on_the_device(store, name, chunks):
    assert_stays_on_the_device(ON_DEVICE[name], store, chunks)


@with_and_without_dask
@pytest.mark.parametrize("flox", [True, False], ids=["flox", "plain"])
@pytest.mark.parametrize("name", GROUPED)
def test_groups_are_reduced_on_the_device(store, name, flox, chunks):
    with xr.set_options(use_flox=flox):
        assert_stays_on_the_device(GROUPED[name], store, chunks)


@pytest.mark.parametrize("name", ["two-groupers", "monthly-cumsum", "resampled-min-count"])
def test_loaded_blocks_are_grouped_as_numpys_are(store, name):
    assert_stays_on_the_device(lambda a: GROUPED[name](a.load()), store, None)


@pytest.mark.parametrize("engine", ["flox", "numpy"])
@pytest.mark.parametrize("method", ["map-reduce", "cohorts"])
@pytest.mark.parametrize("name", ["first", "last", "mean", "min", "var"])
def test_whichever_way_flox_is_told_to_go(store, name, method, engine):
    from flox.xarray import xarray_reduce

    def analysis(a):
        months = {"expected_groups": np.arange(14), "fill_value": -1}
        options = {"method": method, "engine": engine, "skipna": True, **months}
        return xarray_reduce(a.where(a.time.dt.month != 3), a.time.dt.month, func=name, **options)

    assert_stays_on_the_device(analysis, store, {})


@with_and_without_dask
@pytest.mark.parametrize("name", ON_HOST)
def test_an_analysis_that_needs_the_host_is_right_and_says_so_once(store, name, chunks):
    with xr.set_options(use_flox=False):
        expected = ON_HOST[name](open_field(store, chunks=chunks, prototype="numpy")).compute()
        with pytest.warns(RuntimeWarning, match="ran on the host") as caught:
            assert_same(ON_HOST[name](open_field(store, chunks=chunks)), expected)
        ON_HOST[name](open_field(store, chunks=chunks)).compute()  # a warning would now raise
    said = [str(each.message) for each in caught if "ran on the host" in str(each.message)]
    assert len(said) == len(set(said))


def smooth(block):
    import scipy.ndimage

    return scipy.ndimage.uniform_filter1d(block, 3)


def skew(block):
    import scipy.stats

    return scipy.stats.skew(block, -1, keepdims=True) + block


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (smooth, r"scipy.ndimage.uniform_filter1d, called for \S*test_analyses.smooth,"),
        (skew, r"scipy.stats.skew, called for \S*test_analyses.skew,"),
        (np.vectorize(abs, [float]), r"numpy.vectorize\(abs\)"),
        (np.asarray, r"numpy.asarray"),
    ],
)
def test_the_warning_names_the_function(store, function, named):
    field = open_field(store, chunks={}).fillna(0)
    with pytest.warns(RuntimeWarning, match=f"^{named} takes NumPy arrays") as caught:
        result = field.copy(data=field.data.map_blocks(function, dtype=float)).compute()
    assert len(caught) == 1
    np.testing.assert_allclose(result, function(by_zarr(store).fillna(0).values))


def test_a_series_of_integers_warns_too(store):
    with pytest.warns(RuntimeWarning, match="scipy.interpolate"):
        open_field(store).count(["time", "lat"]).interp(lon=[1.0])


def test_blocks_that_left_can_be_brought_back(store, cupy):
    lazy = open_field(store, chunks={}).interp(lat=[1.5])
    with pytest.warns(RuntimeWarning, match="scipy.interpolate"):
        result = xb.to_device(lazy).compute()
    assert isinstance(result.data, cupy.ndarray)
    assert_same(result, by_zarr(store).interp(lat=[1.5]))


@pytest.mark.parametrize("name", ["time-median", "quantile", "differentiate"])
def test_to_host_does_not_trust_dasks_guess_at_the_blocks(store, name):
    assert_same(ON_DEVICE[name](open_field(store, chunks={})), ON_DEVICE[name](by_zarr(store)))


ASKING = {
    "values": lambda a: a.values,
    "asarray": np.asarray,
    "to_numpy": lambda a: a.to_numpy(),
    "as_numpy": lambda a: a.as_numpy().data,
    "to_series": lambda a: a.to_series().values,
    "to_dataframe": lambda a: a.to_dataframe().t2m.values,
    "to_masked_array": lambda a: a.to_masked_array().filled(np.nan),
    "float": lambda a: float(a.sum()),
    "item": lambda a: a.sum().compute().item(),
}


@with_and_without_dask
@pytest.mark.parametrize("name", ASKING)
def test_asking_for_host_values_is_one_counted_download(store, name, chunks):
    mean = open_field(store, chunks=chunks).mean("time")
    with xb.counters() as counted:
        values = ASKING[name](mean)
    assert counted.downloads == 1
    expected = ASKING[name](by_zarr(store).mean("time"))
    assert type(values) is type(expected)
    np.testing.assert_allclose(values, expected)


@with_and_without_dask
@pytest.mark.parametrize("encoding", [{}, PACKING], ids=["float", "packed"])
@pytest.mark.parametrize("engine", ["netcdf4", "scipy", "zarr"])
def test_xarray_stores_a_result(store, tmp_path, engine, encoding, chunks):
    pytest.importorskip({"netcdf4": "netCDF4"}.get(engine, engine))
    results = []
    for prototype in ("cupy", "numpy"):
        result = (open_field(store, chunks=chunks, prototype=prototype) + 1).to_dataset()
        path, options = tmp_path / prototype, {"encoding": {"t2m": encoding}}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")
            if engine == "zarr":
                result.to_zarr(path, **options)
            else:
                result.to_netcdf(path, engine=engine, **options)
        results.append(xr.load_dataset(path, engine=engine))
    xr.testing.assert_identical(*results)


@with_and_without_dask
def test_plots_and_reprs(store, chunks):
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots(4)
    field, expected = open_field(store, chunks=chunks), by_zarr(store)
    mesh = field.mean("time").plot(ax=axes[0], robust=True)
    np.testing.assert_allclose(mesh.get_array(), expected.mean("time"))
    (line,) = field.mean(MAP).plot(ax=axes[1])
    np.testing.assert_allclose(line.get_ydata(), expected.mean(MAP))
    assert field.plot.hist(ax=axes[2])[0].sum() == expected.count()
    (line,) = axes[3].plot(field.mean(MAP).compute().data)
    np.testing.assert_allclose(line.get_ydata(), expected.mean(MAP))
    warmest = field.max("time").compute()
    for text in repr(warmest), warmest._repr_html_():
        assert f"{float(warmest[0, 0]):.2f}".rstrip("0") in text


@pytest.mark.parametrize("name", ["weighted-mean", "monthly-anomaly", "rolling", "quantile"])
def test_on_a_cluster(store, client, name):
    analysis = (ON_DEVICE | GROUPED)[name]
    result = analysis(open_field(store, chunks={})).compute(scheduler=client)
    assert type(result.data) is type(xb.to_device(np.ones(1)))
    assert_same(result, analysis(by_zarr(store)))
