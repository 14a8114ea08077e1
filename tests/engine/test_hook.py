"""The Variable subclass builds our Dask arrays, and otherwise goes unnoticed."""

import pickle

import numpy as np
import pytest
import xarray as xr
from xarray.namedarray.daskmanager import DaskManager

import xr_backend as xb
from tests import cases
from xr_backend.graph.array import SourceArray
from xr_backend.memory.cuda import is_on_device


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("hook")
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -32768}
    return path, cases.write_climate(path, days=16, **packing)


def lazy(store, **keywords):
    return xr.open_dataset(store[0], engine="xr_backend", **keywords)


@pytest.mark.parametrize("keywords", [{}, {"cache": True}, {"inline_array": True}], ids=str)
def test_the_engine_builds_the_dask_array(store, keywords):
    variable = lazy(store, chunks={}, **keywords).t2m.variable
    assert type(variable.data) is SourceArray
    assert type(variable) is xr.Variable


def test_another_chunk_manager_gets_xarrays_own_array(store):
    class Other(DaskManager):
        def __init__(self):
            self.array_cls = type("Array", (), {})

    opened = lazy(store, chunks={}, chunked_array_type=Other())
    assert type(opened.t2m.data) is not SourceArray
    xr.testing.assert_identical(opened, store[1])


@pytest.mark.parametrize("cache", [True, False])
def test_comparisons_keep_the_order_of_dimensions(store, cache):
    normal = store[1].t2m.isel(time=0, drop=True).T
    assert (normal < lazy(store, cache=cache).t2m).dims == (normal < store[1].t2m).dims


POINTS = xr.DataArray([3, 0], dims="p")
BEFORE_CHUNKING = {
    "nothing": lambda ds: ds,
    "flip": lambda ds: ds.isel(lat=slice(None, None, -1)),
    "sortby": lambda ds: ds.sortby("lon", ascending=False),
    "transpose": lambda ds: ds.transpose(),
    "points": lambda ds: ds.isel(lat=POINTS, lon=POINTS),
    "swap_dims": lambda ds: ds.assign_coords(y=("lat", np.arange(16))).swap_dims(lat="y"),
    "pickle": lambda ds: pickle.loads(pickle.dumps(ds)),
    "cached": lambda ds: (ds.t2m.data, ds)[1],
}


@pytest.mark.parametrize("operation", BEFORE_CHUNKING.values(), ids=BEFORE_CHUNKING)
@pytest.mark.parametrize("prototype", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_chunking_later_keeps_values_and_blocks(store, prototype, operation):
    chunked = operation(lazy(store, prototype=prototype)).chunk(time=5)
    assert is_on_device(chunked.t2m.data._meta) == (prototype == "cupy")
    computed = chunked.compute()
    assert is_on_device(computed.t2m.data) == (prototype == "cupy")
    xr.testing.assert_identical(xb.to_host(computed), operation(store[1]))


@pytest.mark.gpu
def test_the_subclass_does_not_outlive_the_lazy_data(store):
    def variable():
        return lazy(store, prototype="cupy").t2m.variable

    replaced = variable()
    replaced.data = store[1].t2m.values
    loaded = [
        variable().load(),
        variable().compute(),
        variable() + 1,
        variable().pad(lat=1, mode="edge"),
    ]
    for each in [*loaded, replaced, variable().copy(data=store[1].t2m.values)]:
        assert type(each) is type(pickle.loads(pickle.dumps(each))) is xr.Variable


@pytest.mark.gpu
def test_only_numeric_data_lands_on_the_device(tmp_path):
    from tests.engine.test_drop_in import weather

    weather().assign(lat_bnds=(("lat", "nv"), np.ones((4, 2)))).assign_coords(
        lat=("lat", np.arange(4.0), {"bounds": "lat_bnds"})
    ).to_zarr(tmp_path)
    for chunks in (None, {}):
        with xb.counters() as counted:
            loaded = xr.open_dataset(
                tmp_path, engine="xr_backend", chunks=chunks, prototype="cupy"
            ).load()
        on_device = {name for name, v in loaded.variables.items() if is_on_device(v.data)}
        assert on_device == {"t2m", "rain", "land", "crs"}
        assert counted.downloads == 0
        xr.testing.assert_identical(xb.to_host(loaded), xr.load_dataset(tmp_path, engine="zarr"))


def test_a_lock_gets_xarrays_own_array(store):
    opened = lazy(store, chunks={}, from_array_kwargs={"lock": True})
    assert type(opened.t2m.data) is not SourceArray
    xr.testing.assert_identical(opened, store[1])


@pytest.mark.gpu
def test_chunking_that_would_bring_blocks_to_the_host_is_refused(store):
    with pytest.raises(xb.errors.UnsupportedError, match=r"chunks=\{\}"):
        lazy(store, prototype="cupy").chunk(time=5, lock=True)
