import threading

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from xr_backend import MultiArray

pytestmark = [pytest.mark.gpu(devices=2), pytest.mark.filterwarnings("ignore:Consolidated")]

VALUES = np.arange(101 * 6, dtype="float32").reshape(101, 6)


@pytest.fixture(
    params=[[0, 1], pytest.param([3, 1, 0, 2], marks=pytest.mark.gpu(devices=4))], ids=str
)
def devices(request, cupy):
    return request.param


def test_split_divides_evenly(devices):
    array = MultiArray.split(VALUES, devices)
    assert [part.device.id for part in array.parts.values()] == list(array.parts) == devices
    assert [len(part) for part in array.parts.values()] in ([51, 50], [26, 25, 25, 25])
    assert (array.shape, array.dtype) == (VALUES.shape, VALUES.dtype)
    np.testing.assert_array_equal(array.gather(), VALUES, strict=True)


@pytest.mark.parametrize(
    "wrap", [np.asarray, xb.to_device, xb.Mirror, xr.DataArray, da.from_array, np.ndarray.tolist]
)
@pytest.mark.parametrize("axis", [0, -1])
def test_anything_can_be_split_even_into_empty_parts(devices, wrap, axis):
    array = MultiArray.split(wrap(VALUES[:3]), devices, axis=axis)
    np.testing.assert_array_equal(array.gather(), VALUES[:3])


OPENERS = {
    "array": lambda path: xb.open_array(path, "v"),
    "to_dask": lambda path: xb.open_array(path, "v").to_dask(),
    "lazy": lambda path: xr.open_dataset(path, engine="xr_backend").v,
    "dask": lambda path: xb.open_zarr(path).v,
    "on one device": lambda path: xb.open_zarr(path, prototype="cupy").v,
}


@pytest.mark.parametrize("opener", OPENERS)
def test_each_device_reads_only_its_part(emulator, devices, tmp_path, opener):
    encoding = {"v": {"chunks": (5, 6), "shards": (100, 6)}}
    xr.Dataset({"v": (("y", "x"), VALUES[:100])}).to_zarr(tmp_path, encoding=encoding)
    stored = OPENERS[opener](tmp_path)
    with xb.counters() as counted:
        array = MultiArray.split(stored, devices)
    seen = emulator.counters()
    assert (counted.chunks_decoded, seen.host_to_device_bytes) == (20, VALUES[:100].nbytes)
    assert seen.device_to_host_bytes == 0
    assert [part.device.id for part in array.parts.values()] == devices
    np.testing.assert_array_equal(array.gather(), VALUES[:100])

    with xb.counters() as counted:
        copies = MultiArray.clone(stored, devices)
    assert counted.chunks_decoded == 20
    for device in devices:
        np.testing.assert_array_equal(xb.to_host(copies.parts[device]), VALUES[:100])


def test_a_computed_array_on_one_device_can_be_split(devices):
    lazy = xb.to_device(da.from_array(VALUES, 40)) + 1
    np.testing.assert_array_equal(MultiArray.split(lazy, devices).gather(), VALUES + 1)


def test_split_waits_for_the_work_that_makes_its_array(cupy):
    block = cupy.asarray(VALUES)
    with cupy.cuda.Stream(non_blocking=True):
        block += 1
        np.testing.assert_array_equal(MultiArray.split(block, [1]).gather(), VALUES + 1)


def test_parts_share_no_memory_with_the_original(cupy, devices):
    original = cupy.asarray(VALUES)
    for array in (MultiArray.split(original, devices), MultiArray.clone(original, devices)):
        assert array.map(lambda part: part.fill(0)) is None
        assert not array.gather().any()
    np.testing.assert_array_equal(original.get(), VALUES)


def test_map_runs_on_all_devices_at_once_on_a_stream_each(cupy, devices):
    together, streams = threading.Barrier(len(devices), timeout=60), {}

    def scaled(part, row, factor):
        together.wait()
        streams[cupy.cuda.Device().id] = cupy.cuda.get_current_stream().ptr
        return part * row * factor

    row = MultiArray.clone(VALUES[1], devices)
    result = MultiArray.split(VALUES, devices).map(scaled, row, 2).map(cupy.negative)
    np.testing.assert_array_equal(result.gather(), -VALUES * VALUES[1] * 2)
    assert set(streams) == set(devices)
    assert len(set(streams.values()) - {0}) == len(devices)


def new_streams(cupy, devices):
    streams = {}
    for device in devices:
        with cupy.cuda.Device(device):
            streams[device] = cupy.cuda.Stream(non_blocking=True)
    return streams


def test_map_on_the_callers_streams_is_ordered_with_other_work(cupy, devices):
    streams, used = new_streams(cupy, devices), set()

    def double(part):
        used.add(cupy.cuda.get_current_stream().ptr)
        return cupy.multiply(part, 2, out=part)

    array = MultiArray.split(VALUES, devices)
    doubled = array.map(double, streams=streams)
    assert used == {stream.ptr for stream in streams.values()}
    np.testing.assert_array_equal(array.map(lambda part: part + 1).gather(), 2 * VALUES + 1)
    np.testing.assert_array_equal(doubled.gather(), 2 * VALUES)


def test_map_follows_the_current_stream(cupy):
    array = MultiArray.split(VALUES, [0, 1])
    with cupy.cuda.Stream(non_blocking=True):
        array.parts[0].fill(0)
        result = array.map(lambda part: part + 1)
    assert result.gather()[:, 0].tolist()[50:52] == [1, VALUES[51, 0] + 1]


def test_an_operand_that_is_dropped_outlives_the_work_on_it(devices):
    result = MultiArray.split(VALUES, devices).map(lambda part: part + 1)
    MultiArray.split(-VALUES, devices)  # CuPy would give it the same memory
    np.testing.assert_array_equal(result.gather(), VALUES + 1)


def test_so_does_one_that_no_result_remembers(cupy):
    results = []
    MultiArray.split(VALUES, [0]).map(lambda part: results.append(part + 1))
    MultiArray.split(-VALUES, [0])
    cupy.cuda.Device().synchronize()
    np.testing.assert_array_equal(results[0].get(), VALUES + 1)


def test_synchronize_waits(cupy, devices):
    streams, array = new_streams(cupy, devices), MultiArray.split(VALUES, devices)
    result = array.map(lambda part: part + 1, streams=streams)
    with cupy.cuda.Stream(non_blocking=True):
        result.synchronize()
    assert all(stream.done for stream in streams.values())


def test_reductions_are_gathered_or_refused(devices):
    array = MultiArray.split(VALUES, devices)
    assert array.map(lambda part: part.sum()).gather().sum() == VALUES.sum()
    np.testing.assert_array_equal(array.map(lambda part: part.sum(1)).gather(), VALUES.sum(1))
    with pytest.raises(ValueError, match="cannot be joined along axis 0"):
        array.map(lambda part: part.T).gather()
    with pytest.raises(TypeError, match="fn must return None or a CuPy array"):
        array.map(len)


def test_empty_and_set(devices):
    array = MultiArray.empty(VALUES.shape, "float64", devices)
    array.set(MultiArray.split(VALUES, devices).map(lambda part: part + 1))
    np.testing.assert_array_equal(array.gather(), VALUES + 1)
    array.set(-VALUES)
    np.testing.assert_array_equal(array.gather(), -VALUES.astype("float64"), strict=True)
    with pytest.raises(ValueError, match=r"shape \(101, 6\) from shape \(5, 6\)"):
        array.set(VALUES[:5])
    with pytest.raises(ValueError, match="from parts of shapes"):
        array.set(MultiArray.split(VALUES, devices, axis=1))


def test_parts_that_hold_other_rows_are_refused(cupy):
    first, second = (MultiArray.split(VALUES[:100], order) for order in ([0, 1], [1, 0]))
    for act in (first.set, lambda other: first.map(cupy.add, other)):
        with pytest.raises(ValueError, match=r"over devices \[0, 1\].*over \[1, 0\]"):
            act(second)


def test_mismatched_and_unknown_devices_name_both_sets(cupy):
    array, other = MultiArray.split(VALUES, [0, 1]), MultiArray.split(VALUES, [1])
    for act in (
        lambda: array.set(other),
        lambda: array.map(cupy.add, other),
        lambda: array.map(cupy.negative, streams=new_streams(cupy, [1])),
    ):
        with pytest.raises(ValueError, match=r"devices \[0, 1\], but .* \[1\]"):
            act()
    with pytest.raises(ValueError, match="stream for device 0 belongs to device 1"):
        array.map(cupy.negative, streams=dict.fromkeys([0, 1], new_streams(cupy, [1])[1]))
    for wanted in ([0, 99], [0, 0], [], ["0"]):
        with pytest.raises(ValueError, match=r"devices is \[.*this process's \[0, 1"):
            MultiArray.empty(4, "f4", wanted)
