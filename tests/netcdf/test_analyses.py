"""What works for Zarr works for a file, in each of its layouts."""

import json

import dask
import numpy as np
import psutil
import pytest
import xarray as xr

import xr_backend as xb
from tests.netcdf.conftest import opened, write_weather
from tests.servers import serve
from xr_backend.cli.main import main


def points(*positions):
    return xr.DataArray(list(positions), dims="station")


ANALYSES = {
    "load": lambda ds: ds,
    "backwards": lambda ds: ds.isel(time=slice(None, None, -3), lon=[160, 0, 7]),
    "stations": lambda ds: (ds - 273).isel(lat=points(89, 3, 40), lon=points(160, 99, 0)),
    "mean": lambda ds: ds.mean("time"),
    "months": lambda ds: ds.groupby("time.month").max(),
    "weighted": lambda ds: ds.weighted(np.cos(np.deg2rad(ds.lat))).mean(["lat", "lon"]),
}


def check(source, expected, analysis, scheduler="threads", **keywords):
    found = analysis(opened(source, **keywords)).compute(scheduler=scheduler)
    xr.testing.assert_allclose(found, analysis(expected), rtol=1e-5)


@pytest.mark.parametrize("chunks", [None, {}, {"time": 10}], ids=str)
@pytest.mark.parametrize("name", ANALYSES)
def test_analyses(weather, name, chunks):
    check(*weather, ANALYSES[name], chunks=chunks)


@pytest.mark.parametrize("chunks", [None, {"time": 10}], ids=str)
def test_analyses_over_http(weather, chunks):
    path, expected = weather
    with serve(path.parent) as web:
        for name in ("backwards", "stations", "mean"):
            check(f"{web.url}/{path.name}", expected, ANALYSES[name], chunks=chunks)


def test_analyses_on_a_cluster(weather, client):
    for name in ("stations", "mean"):
        check(*weather, ANALYSES[name], client, chunks={"time": 20})


@pytest.mark.filterwarnings("ignore:The file system .* refuses")
@pytest.mark.parametrize(
    "settings",
    [{"io": "direct"}, {"io": "mmap"}, {"chunk_cache": "9MB"}, {"kernels": "numpy"}],
    ids=str,
)
def test_settings(weather, settings):
    with dask.config.set(xr_backend=settings):
        for name in ("load", "backwards"):
            check(*weather, ANALYSES[name])


def test_masks(weather):
    path, expected = weather
    masks = xr.DataArray(
        np.random.default_rng(0).random((3, 90, 161)), dims=["region", "lat", "lon"]
    )
    masks = masks.where(masks.lon > 70, 0)
    for name in "tp":
        found = xb.apply_masks(opened(path, chunks={})[name][::2], masks, how="mean")
        want = expected[name][::2].weighted(masks).mean(["lat", "lon"])
        np.testing.assert_allclose(found.transpose(*want.dims), want, rtol=1e-5)


def test_a_late_selection_reads_little_and_explain_says_how_much(weather):
    ds = opened(weather[0], chunks={})
    result = (ds.p * 2).isel(time=30)
    with xb.counters() as counted:
        result.compute()
    assert counted.bytes_read < ds.p.size * 2 / 8
    assert xb.explain(result).chunks == counted.chunks_decoded > 0


def test_netcdfs_own_packing_is_unpacked_as_it_is_decoded(weather):
    """Its attributes are NumPy's numbers, where Zarr's are Python's."""
    from xr_backend.engine.lazy import source_of

    transform = source_of(opened(weather[0]).p.variable).transform
    assert (transform.work, transform.steps) == ("float32", ())


def test_many_files_hold_no_descriptors_and_a_selection_reads_one(tmp_path):
    expected = write_weather(tmp_path / "first", "deflated", days=6)
    for n in range(60):
        (tmp_path / f"{n:02}.nc").write_bytes((tmp_path / "first").read_bytes())
    options = {"engine": "xr_backend", "combine": "nested", "concat_dim": "time"}
    with xr.open_mfdataset(str(tmp_path / "*.nc"), **options) as ds:
        with xb.counters() as counted:
            found = (ds.t + 1).isel(time=79, lat=0, lon=0).values
        assert (found, counted.chunks_decoded) == (expected.t[1, 0, 0] + 1, 1)
        ds.t.mean().compute()
        assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]


def test_the_commands(weather, tmp_path, capsys):
    path, expected = weather
    assert main(["info", str(path), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["format"].startswith("NetCDF-")
    (p,) = (each for each in report["variables"] if each["path"] == "/p")
    assert (p["dtype"], tuple(p["chunks"] or ())) == (
        "int16",
        expected.p.encoding.get("chunksizes") or (),
    )
    assert main(["info", str(path)]) == main(["verify", str(path)]) == 0
    with serve(path.parent) as web:
        for n, source in enumerate([path, f"{web.url}/{path.name}"]):
            store = tmp_path / f"{n}.zarr"
            assert main(["convert", str(source), str(store)]) == 0
            xr.testing.assert_allclose(xr.load_dataset(store, engine="zarr"), expected)
