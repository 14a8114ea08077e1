import dask.array as da
import pytest
import xarray as xr

import xr_backend as xb
from tests import cases

CHUNK_BYTES = 8 * 4 * 6 * 4


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("explain")
    cases.write_climate(path)
    return path


@pytest.mark.parametrize("chunks", [None, {}])
def test_a_series_and_its_advice(store, chunks):
    series = xr.open_dataset(store, engine="xr_backend", chunks=chunks).isel(lat=1, lon=20)
    with xb.counters() as counted:
        found = xb.explain(series)
    assert counted.requests == 0
    assert (found.shards, found.chunks) == (3, 12)
    assert (found.bytes_decoded, found.bytes_wanted) == (12 * CHUNK_BYTES, 96 * 4)
    assert found.tasks == (0 if chunks is None else len(series.t2m.data.dask))
    assert "24 times what is selected" in repr(found)
    assert "<td>12</td>" in found._repr_html_()


AFTER_CHUNKING = {
    "all": lambda x: x.chunk(),
    "blocks across chunks": lambda x: x.chunk(time=20).mean(),
    "selected first": lambda x: x[5:30, ::-3, [20, 1]].chunk(time=7),
    "sliced": lambda x: x.chunk(time=32)[40, :5],
    "sliced and added to": lambda x: x.chunk(time=32)[3:9] + 1,
    "listed": lambda x: x.chunk(time=32)[[1, 2]],
    "inlined": lambda x: x.chunk(time=32, inline_array=True)[:, 3],
    "twice": lambda x: x.chunk(time=48).diff("time"),
    "empty": lambda x: x.chunk(time=32)[:0],
    "loaded since": lambda x: (x.chunk(time=32), x.load())[0],
}


@pytest.mark.parametrize("operation", AFTER_CHUNKING.values(), ids=AFTER_CHUNKING)
def test_what_xarray_chunked_is_counted_as_it_is_read(store, operation):
    lazy = operation(xr.open_dataset(store, engine="xr_backend").t2m)
    with xb.counters() as counted:
        found = xb.explain(lazy)
        assert counted.requests == 0
        lazy.compute()
    assert found.chunks == counted.chunks_decoded
    assert found.bytes_decoded == counted.chunks_decoded * CHUNK_BYTES


def test_advice_on_what_xarray_chunked(store):
    t2m = xr.open_dataset(store, engine="xr_backend").t2m.chunk(time=32)
    early, late = xb.explain(t2m[:8, :4, :6] + 1), xb.explain((t2m + 1)[:8, :4, :6])
    assert early.bytes_wanted == late.bytes_wanted == CHUNK_BYTES
    assert not early.advice
    assert "64 times as much is read" in repr(late)


def test_a_reduction_wants_all_that_it_reads(store):
    dataset = xb.open_zarr(store)
    for lazy in (dataset.mean(), (dataset.t2m * 2).std("time").data, dataset.t2m.variable):
        found = xb.explain(lazy)
        assert found.bytes_wanted == found.bytes_decoded == 192 * CHUNK_BYTES
        assert not found.advice


def test_trees_delayed_objects_and_other_arrays(store):
    assert xb.explain(xr.open_datatree(store, engine="xr_backend", chunks={})).chunks == 192
    assert xb.explain(xb.open_zarr(store).t2m.data[:8].to_delayed()[0, 0, 0]).chunks == 4
    other = xb.explain(da.ones(10, chunks=5))
    assert (other.tasks, other.chunks) == (2, 0)
    with pytest.raises(TypeError, match="not list"):
        xb.explain([1])


def test_names_from_a_store_stay_text(tmp_path):
    name = "<b>\x1b[2J"
    xr.Dataset({name: ("x", range(100))}).to_zarr(tmp_path)
    found = xb.explain(xb.open_zarr(tmp_path).isel(x=0))
    assert found.advice
    assert "<b>" not in found._repr_html_()
    assert "\x1b" not in repr(found)
