"""What the block class copies between host and device, and whom it works with."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.base import tokenize

import xr_backend as xb
from tests.gpu.conftest import open_field

VALUES = np.arange(12.0).reshape(3, 4)


@pytest.fixture
def operands(cupy, monkeypatch):
    """The module that keeps host operands, with none kept yet."""
    from xr_backend.memory.device_array import operands

    monkeypatch.setattr(operands, "_copies", {})
    return operands


@pytest.fixture
def block(operands):
    return xb.to_device(VALUES)


def test_an_operand_of_many_blocks_is_uploaded_once(operands, packed):
    field = open_field(packed[0], chunks={}).persist()
    weights = np.linspace(1, 2, field.sizes["lat"])[:, None]
    with xb.counters() as counted:
        result = (field * weights).compute()
    assert field.data.npartitions == 8
    assert (counted.uploads, counted.downloads) == (1, 0)
    np.testing.assert_array_equal(result, packed[1] * weights)


def test_and_once_for_threads_that_ask_together(block):
    with xb.counters() as counted, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: block + VALUES.copy(), range(32)))
    assert counted.uploads == 1


@pytest.mark.gpu(devices=2)
def test_and_once_for_each_device(operands):
    parts = xb.MultiArray.clone(VALUES, [0, 1]).parts
    with xb.counters() as counted:
        results = [part * VALUES for _ in range(3) for part in parts.values()]
    assert counted.uploads == 2
    assert [result.device.id for result in results] == [0, 1] * 3
    np.testing.assert_array_equal(results[-1].get(), VALUES**2)


@pytest.mark.gpu(devices=2)
def test_blocks_compute_on_their_own_device(operands, packed):
    field = open_field(packed[0], chunks={}, prototype="cupy:1")
    result = (field - field.mean("time")).fillna(0).compute()
    assert result.data.device.id == 1
    np.testing.assert_allclose(result, np.nan_to_num(packed[1] - packed[1].mean(0)), atol=1e-9)


def test_an_operand_that_changed_is_not_stale(block):
    weights = np.ones(VALUES.shape)
    for place in np.ndindex(weights.shape):
        weights[place] += 1
        np.testing.assert_array_equal((block * weights).get(), VALUES * weights)
    np.testing.assert_array_equal((block * weights.view("i8")).get(), VALUES * weights.view("i8"))


def test_operands_with_one_checksum_are_told_apart(block, operands, monkeypatch):
    monkeypatch.setattr(operands, "crc32", lambda data: 0)
    for weights in (VALUES, -VALUES, VALUES):
        np.testing.assert_array_equal((block * weights).get(), VALUES * weights)


@pytest.mark.parametrize(
    "make", [lambda b: np.asarray(VALUES, like=b), lambda b: np.atleast_2d(b, VALUES)[1]]
)
def test_writing_to_a_result_spoils_no_kept_operand(block, make):
    make(block).fill(0)
    np.testing.assert_array_equal((block + VALUES).get(), 2 * VALUES)


@pytest.mark.filterwarnings("ignore:.* ran on the host")
def test_a_host_array_that_is_written_to_is_no_operand(block):
    target = np.zeros(VALUES.shape)
    np.copyto(dst=target, src=block)
    np.testing.assert_array_equal(target, VALUES)
    np.testing.assert_array_equal((block + np.zeros(VALUES.shape)).get(), VALUES)


def test_kept_operands_are_bounded(block, operands, monkeypatch):
    monkeypatch.setattr(operands, "MAX_BYTES", 2 * VALUES.nbytes)
    with xb.counters() as counted:
        for n in (1, 2, 1, 3, 1, 2):  # 3 takes the place of 2
            block + VALUES * n
    assert counted.uploads == 4


def test_only_the_distinct_values_of_an_operand_cross(block, emulator):
    block + np.broadcast_to(VALUES[0], VALUES.shape) + np.array(2.0) + np.float32(1)
    assert emulator.counters().host_to_device_bytes == VALUES[0].nbytes


COPIES = {
    "operand": (lambda b: b + VALUES, 1, 0),
    "list": (lambda b: b[[0, 2]], 1, 0),
    "set": (lambda b: b.set(VALUES), 1, 0),
    "get": (lambda b: b.T.get(), 0, 1),
    "asarray": (lambda b: np.asarray(b[:, ::2]), 0, 1),
    "tolist": (lambda b: b.tolist(), 0, 1),
    "repr": (repr, 0, 1),
    "bool": (lambda b: bool(b.any()), 0, 1),
    "contains": (lambda b: 3 in b, 0, 1),
    "index": (lambda b: range(b.argmax()), 0, 1),
    "to_host": (xb.to_host, 0, 1),
    "pickle": (lambda b: pickle.loads(pickle.dumps(b)), 1, 1),
    "deepcopy": (copy.deepcopy, 0, 0),
    "pad": (lambda b: np.pad(b, 1, constant_values=np.nan), 0, 0),
    "on the host": (lambda b: np.insert(b, 1, 0), 1, 1),
}


@pytest.mark.filterwarnings("ignore:.* ran on the host")
@pytest.mark.parametrize("name", COPIES)
def test_every_copy_is_counted(block, emulator, name):
    work, *expected = COPIES[name]
    with xb.counters() as counted:
        work(block)
    seen = emulator.counters()
    assert [counted.uploads, counted.downloads] == expected
    assert [seen.host_to_device_copies, seen.device_to_host_copies] == expected


def test_single_values(block):
    assert (block.item(5), block.item(2, 1), round(block.mean() / 3, 2)) == (5, 9, 1.83)


def test_to_host_leaves_a_masked_dask_array_masked(block):
    masked = xb.to_host(da.ma.masked_equal(da.from_array(VALUES), 3))
    assert isinstance(masked._meta, np.ma.MaskedArray)
    assert masked.compute().count() == VALUES.size - 1


def test_a_host_view_is_refused(block):
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(block, copy=False)


def test_dask_names_a_block_by_its_values(operands):
    values = np.random.default_rng(0).random(70_000)
    swapped, changed = values[[1, 0, *range(2, len(values))]], np.append(values[:-1], 0)
    others = [values, swapped, changed, values.reshape(2, -1), values.view("i8"), values[:0]]
    names = [tokenize(xb.to_device(each)) for each in others]
    assert len(set(names)) == len(others)
    assert tokenize(xb.to_device(np.repeat(values, 2))[::2]) == names[0]


def test_and_without_downloading_it(emulator):
    block = xb.to_device(np.ones(70_000))
    assert float(da.from_array(block, 30_000).sum().compute()) == block.size
    assert emulator.counters().device_to_host_bytes < 100


def test_every_way_to_the_device_gives_the_class(cupy, block, packed):
    plain = cupy.asarray(VALUES)
    masks = xr.DataArray(np.ones((2, 64, 128)), dims=("region", "lat", "lon"))
    blocks = [
        xb.to_device(plain),
        xb.to_device(da.from_array(VALUES).map_blocks(cupy.asarray)).compute(),
        xb.Mirror(VALUES).get("device"),
        xb.Mirror(plain).get("device"),
        xb.MultiArray.clone(VALUES, [0]).map(cupy.sqrt).parts[0],
        open_field(packed[0]).data,
        xb.apply_masks(open_field(packed[0], chunks={}), masks).compute().data,
        pickle.loads(pickle.dumps(block)),
        plain + block,
    ]
    assert {type(each) for each in blocks} == {type(block)}
    assert blocks[0].data.ptr == plain.data.ptr


FIRST_USE = """
import pickle, sys, threading
from concurrent.futures import ThreadPoolExecutor
import tests.device
import numpy as np, xr_backend as xb, xr_backend.api.transfer

message, start = sys.stdin.buffer.read(), threading.Barrier(4)
ways = [lambda: pickle.loads(message), lambda: xb.to_device(np.ones(2))] * 2
with ThreadPoolExecutor(4) as pool:
    print(len({type(x) for x in pool.map(lambda way: (start.wait(), way())[1], ways)}))
"""


def test_threads_of_a_new_process_make_and_unpickle_blocks_at_once(block, pytestconfig):
    command, message = [sys.executable, "-c", FIRST_USE], pickle.dumps(block)
    done = subprocess.run(command, input=message, cwd=pytestconfig.rootpath, capture_output=True)
    assert done.stdout.split() == [b"1"], done.stderr.decode()


def test_cupys_own_functions_take_blocks(cupy, block):
    np.testing.assert_array_equal(cupy.array([block, block]).get(), [VALUES, VALUES])
    np.testing.assert_array_equal(cupy.asarray([[block.sum(), cupy.max(block)]]).get(), [[66, 11]])
    np.testing.assert_array_equal(cupy.asnumpy(cupy.nanmean(block, 0)), VALUES.mean(0))
    np.testing.assert_array_equal(cupy.cumsum(block, 0).get(), VALUES.cumsum(0))
    assert block.argmax(0, None, None, True).shape == (1, 4)
    np.testing.assert_array_equal(cupy.from_dlpack(block).get(), VALUES)
    np.testing.assert_array_equal((block + xb.Mirror(VALUES)).get(), 2 * VALUES)


def test_dask_xarray_and_pandas_operands(block):
    assert type((block * da.from_array(VALUES)).compute()) is type(block)
    assert type(np.add(block, xr.DataArray(VALUES)).data) is type(block)
    np.testing.assert_array_equal((block * pd.Index(VALUES[0])).get(), VALUES * VALUES[0])


def test_scipys_ufuncs_run_on_the_device(block):
    import scipy.special

    with xb.counters() as counted:
        result = scipy.special.erf(block / 12)
    assert counted.downloads == 0
    np.testing.assert_allclose(result.get(), scipy.special.erf(VALUES / 12))


@pytest.mark.parametrize("serializers", [None, ("cuda", "dask", "pickle")], ids=["tcp", "ucx"])
def test_a_clusters_serialisers_keep_the_class(block, serializers):
    from distributed.protocol import deserialize, serialize

    received = deserialize(*serialize(block[:, ::2], serializers, on_error="raise"))
    assert type(received) is type(block)
    np.testing.assert_array_equal(received.get(), VALUES[:, ::2])
