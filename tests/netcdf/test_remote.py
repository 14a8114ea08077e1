"""Files on servers."""

import gc

import dask
import netCDF4
import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests.netcdf.conftest import opened, write_weather
from xr_backend.read.fetch import joined


@pytest.mark.parametrize("layout", ["deflated", "maps", "contiguous", "classic"])
def test_a_step_takes_few_requests_and_few_bytes(web, path, layout):
    expected = write_weather(path, layout)
    ds = opened(f"{web.url}/file.nc?signed=a%2Cb#mode=bytes")
    assert len(web.requests) <= 5
    np.testing.assert_array_equal(ds.t[40], expected.t[40])
    assert len(web.requests) <= 9
    assert sum(request.sent for request in web.requests) < path.stat().st_size / 3
    assert {request.target for request in web.requests} == {"/file.nc?signed=a%2Cb"}
    assert ds.encoding["source"] == ds.t.encoding["source"] == f"{web.url}/file.nc"
    web.requests.clear()
    np.testing.assert_array_equal(ds.p, expected.p)
    assert len(web.requests) <= 4


def test_many_variables_take_few_requests(web, path):
    xr.Dataset({f"v{n}": ("x", [n], {"note": "x" * 900}) for n in range(300)}).to_netcdf(path)
    assert len(opened(f"{web.url}/file.nc")) == 300
    assert len(web.requests) <= 3


def test_content_decides_and_not_the_name(web, tmp_path):
    expected = write_weather(tmp_path / "download", "deflated", days=6)
    xb.to_zarr(expected, tmp_path / "store.nc")
    for web.index_pages in (False, True):
        for name in ("download", "store.nc"):
            xr.testing.assert_allclose(opened(f"{web.url}/{name}"), expected)
    with pytest.raises(xb.errors.NotFoundError, match="Nor is there a file"):
        opened(f"{web.url}/none.nc")


@pytest.mark.parametrize("quirk", ["ignored", "capped", "no total"])
def test_a_server_with_poor_ranges(web, path, quirk):
    expected, web.ranges = write_weather(path, "deflated", days=6), quirk
    xr.testing.assert_identical(opened(f"{web.url}/file.nc"), expected)


def test_a_bucket(s3, path):
    import fsspec

    expected = write_weather(path, "deflated", days=6)
    s3.put("a/file.nc", path.read_bytes())
    ds = opened(url := f"{s3.url}/a/file.nc", storage_options=s3.options, chunks={})
    xr.testing.assert_identical(ds, expected)
    with fsspec.open(url, **s3.options) as file:
        xr.testing.assert_identical(opened(file), expected)
    s3.put("a/file.nc", path.read_bytes()[:-1] + b"!")
    with pytest.raises(xb.errors.StoreError, match="Open it again"):
        ds.load()


@pytest.mark.parametrize("etags", ["strong", "weak"])
@pytest.mark.parametrize("read_before", [False, True])
def test_a_file_that_is_replaced(web, path, etags, read_before):
    write_weather(path, "maps", days=30)
    web.etags = etags
    ds = opened(f"{web.url}/file.nc")
    if read_before:
        ds.t[0].load()
    with netCDF4.Dataset(path, "r+") as file:
        file["t"][1] = 0
    with pytest.raises(xb.errors.StoreError, match=r"file\.nc', variable 't'.*Open it again"):
        ds.t[1].load()


def test_an_outage_is_not_taken_for_damage(web, path):
    xr.Dataset({f"v{n}": ("x", [n], {"note": "x" * 900}) for n in range(300)}).to_netcdf(path)
    web.fault = lambda request: 503 if len(web.requests) > 1 else None
    with dask.config.set({"xr_backend.remote.retries": 0}):
        for use in (opened, xb.verify):
            web.requests.clear()
            with pytest.raises(xb.errors.StoreError, match="503"):
                use(f"{web.url}/file.nc")


def test_what_lies_between_the_records_is_not_fetched_at_once(web, path, monkeypatch):
    monkeypatch.setattr(joined, "_MOST_WASTED", 2**19)
    expected = write_weather(path, "records")
    xr.testing.assert_identical(opened(f"{web.url}/file.nc").time, expected.time)
    assert max(request.sent for request in web.requests) < 2**20


def test_part_of_a_large_chunk(web, path):
    values = np.random.default_rng(0).random((40, 200, 100))
    encoding = {"t": {"chunksizes": (40, 200, 100)}}
    xr.Dataset({"t": (("z", "y", "x"), values)}).to_netcdf(path, encoding=encoding)
    for source in (path, f"{web.url}/file.nc"):
        ds = opened(source)
        with xb.counters() as counted:
            np.testing.assert_array_equal(ds.t[21], values[21])
        assert counted.bytes_read < values.nbytes / 20


def test_a_server_that_compresses_what_it_sends(web, path):
    expected = xr.Dataset({"t": (("x", "y"), np.ones((40, 4000)))})
    expected.to_netcdf(path, encoding={"t": {"chunksizes": (1, 4000)}})
    web.encoding = "gzip"
    xr.testing.assert_equal(opened(f"{web.url}/file.nc").t[-1], expected.t[-1])


def test_no_garbage_is_collected_while_h5py_waits_for_a_server(web, path):
    xr.Dataset({f"v{n}": ("x", [n], {"note": "x" * 900}) for n in range(300)}).to_netcdf(path)
    collecting = []
    web.fault = lambda request: collecting.append(gc.isenabled())
    opened(f"{web.url}/file.nc")
    assert [*collecting[:2], gc.isenabled()] == [True, False, True]
