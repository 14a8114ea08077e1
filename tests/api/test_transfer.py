import dask.array as da
import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from xr_backend.errors import DeviceError

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def dataset():
    lat = xr.Variable("lat", [1.0, 2.0, 3.0], {"bounds": "lat_bnds"})
    variables = {
        "t": (("time", "lat"), np.arange(12.0).reshape(4, 3), {"units": "K"}, {"chunks": (2, 3)}),
        "wet": ("lat", [True, False, True]),
        "count": ((), 7),
        "lat_bnds": (("lat", "edge"), np.ones((3, 2))),
        "seen": ("time", xr.date_range("2020", periods=4).values),
        "name": ("lat", np.array(["a", "b", "c"], object)),
    }
    return xr.Dataset(variables, {"lat": lat, "area": ("lat", [4.0, 5.0, 6.0])}, {"title": "x"})


def on_device(dataset, cupy):
    loaded = dataset.compute().variables
    return {name for name, each in loaded.items() if isinstance(each.data, cupy.ndarray)}


@pytest.mark.parametrize("chunks", [None, {}, "memory"], ids=["lazy", "dask", "memory"])
@pytest.mark.parametrize("engine", ["xr_backend", "zarr"])
def test_only_numeric_data_moves_and_lazy_stays_lazy(cupy, dataset, tmp_path, engine, chunks):
    dataset.to_zarr(tmp_path)
    original = xr.open_dataset(tmp_path, engine=engine, chunks={} if chunks == {} else None)
    original = original.load() if chunks == "memory" else original
    with xb.counters() as counted:
        moved = xb.to_device(original)
        back = xb.to_host(moved)
    assert (counted.requests, counted.uploads, counted.downloads) == (
        (0, 3, 3) if chunks == "memory" else (0, 0, 0)
    )
    assert on_device(moved, cupy) == {"t", "wet", "count"}
    assert on_device(back, cupy) == on_device(original, cupy) == set()
    xr.testing.assert_identical(back.compute(), original.compute())
    assert back.t.encoding["chunks"] == (2, 3)


@pytest.mark.parametrize("chunks", [None, {}], ids=["lazy", "dask"])
def test_a_stored_selection_is_read_where_it_is_wanted(cupy, dataset, tmp_path, chunks):
    dataset.to_zarr(tmp_path)
    field = xr.open_dataset(tmp_path, engine="xr_backend", chunks=chunks, prototype="cupy").t
    field = field.drop_vars("area")
    with xb.counters() as counted:
        values = xb.to_host(field)[2:].values
    assert (counted.chunks_decoded, counted.uploads, counted.downloads) == (1, 0, 0)
    np.testing.assert_array_equal(values, dataset.t[2:])


def test_a_tree_keeps_its_shape_and_what_it_inherits(cupy, dataset):
    child = xr.Dataset({"u": ("lat", [7.0, 8.0, 9.0])})
    tree = xr.DataTree.from_dict({"/": dataset, "/a/b": child}, name="root")
    moved = xb.to_device(tree)
    assert isinstance(moved["a/b/u"].data, cupy.ndarray)
    assert isinstance(tree["a/b/u"].data, np.ndarray)
    xr.testing.assert_identical(xb.to_host(moved), tree)
    assert xb.to_host(moved["a"])["b/u"].lat.values.tolist() == [1, 2, 3]


def test_a_coordinate_moves_when_it_is_the_data(cupy, dataset):
    moved = xb.to_device(dataset.lat)
    assert isinstance(moved.data, cupy.ndarray)
    assert isinstance(moved.area.data, np.ndarray)
    xr.testing.assert_identical(xb.to_host(moved), dataset.lat)


def test_coordinates_come_back_too(cupy, dataset):
    field = dataset.t.assign_coords(area=xb.to_device(dataset.area.variable))
    assert isinstance(field.area.data, cupy.ndarray)
    xr.testing.assert_identical(xb.to_host(field), dataset.t)


def test_blocks_and_computed_dask_arrays(cupy):
    values = np.arange(6.0)
    block = xb.to_device(values)
    assert xb.to_device(block) is block
    assert xb.to_host(values) is values
    assert xb.to_host(xb.to_device(xb.Mirror(values))).tolist() == values.tolist()
    lazy = xb.to_device(da.from_array(values, 2) + 1)
    assert isinstance(lazy._meta, cupy.ndarray)
    assert isinstance(lazy.compute(), cupy.ndarray)
    assert xb.to_host(lazy.sum()).compute() == 21


def test_what_cannot_move_is_refused(cupy):
    with pytest.raises(TypeError, match="Cannot move a dict"):
        xb.to_host({})
    with pytest.raises(TypeError, match="masked"):
        xb.to_device(np.ma.masked_equal([1, 2], 1))
    with pytest.raises(DeviceError, match="<U1"):
        xb.to_device(da.from_array(np.array(["a"])))
