"""`missing_chunks` on every read path."""

import threading
import warnings

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import xr_backend as xb
from tests import cases
from tests.catalog.samples import LITTLE, codec, shard
from tests.faults.conftest import (
    LAYOUTS,
    age,
    array_document,
    open_ours,
    put,
    store_values,
    unpacked,
    write_field,
    write_group,
)
from xr_backend.errors import MissingChunkError

HOLES = np.s_[16:32, 12:], np.s_[4:8, :6]  # a whole shard, and one innermost chunk
PATHS = {
    "eager": {},
    "dask": {"chunks": {}},
    "fine blocks": {"chunks": {"time": 15, "y": 9}},
    "cached": {"chunk_cache": "1MB"},
}


@pytest.fixture(scope="module", params=LAYOUTS)
def holed(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("holed")
    raw = write_field(path, request.param, HOLES)
    age(path)
    return path, raw


def check_policies(path, raw, steps, **keywords):
    """Each policy acts on a selection exactly if it holds a value of an absent chunk."""
    policies = ("fill", "nan", "warn", "raise")
    ours = {name: open_ours(path, missing_chunks=name, **keywords).t2m for name in policies}
    for step in steps:
        expected = step(xr.DataArray(raw, dims=("time", "y"))).values
        absent = expected == 0

        def read(policy, step=step):
            return xb.to_host(step(ours[policy]).compute()).values

        assert_array_equal(read("fill"), unpacked(expected))
        assert_array_equal(read("nan"), np.where(absent, np.nan, unpacked(expected)))
        with warnings.catch_warnings(record=True, action="always") as said:
            assert_array_equal(read("warn"), unpacked(expected))
        assert any("chunk is absent" in str(w.message) for w in said) == absent.any()
        if absent.any():
            with pytest.raises(MissingChunkError, match="variable 't2m', key 't2m/c/"):
                read("raise")
        else:
            assert_array_equal(read("raise"), unpacked(expected))


def at(*key):
    return lambda array: array[key]


def points(*columns):
    return at(*(xr.DataArray(column, dims="point") for column in columns))


NEAR_MISSES = [
    at(slice(8, None), slice(12)),
    at([n for n in range(46) if not 4 <= n < 8], slice(12)),
    at(slice(16), slice(6, None)),
    at(3),
    points([3, 4, 8, 15, 32], [0, 6, 5, 21, 12]),
]
HITS = [at(...), at(7, 5), at(slice(None), 21), points([0, 4], [0, 5])]


@pytest.mark.filterwarnings("ignore:The specified chunks")
@pytest.mark.parametrize("way", PATHS)
def test_policies(holed, way):
    rng = np.random.default_rng(list(way.encode()))
    steps = [cases.random_step(rng, {"time": 46, "y": 22}) for _ in range(4)]
    check_policies(*holed, NEAR_MISSES + HITS + steps, **PATHS[way])


@pytest.mark.parametrize("chunks", [None, {}])
def test_policies_on_the_device(holed, chunks, cupy):
    check_policies(*holed, [NEAR_MISSES[2], HITS[0]], prototype="cupy", chunks=chunks)


def test_a_server_without_a_shard(web):
    raw = write_field(web.root, "shards", HOLES)
    check_policies(web.url, raw, [NEAR_MISSES[0], *HITS[:2]])


def test_raw_integers_keep_their_type(holed):
    path, raw = holed
    cases.assert_same_bits(xb.open_array(path, "t2m", missing_chunks="nan")[...], raw)
    cases.assert_same_bits(open_ours(path, missing_chunks="nan", mask_and_scale=False).t2m, raw)
    array = xb.open_array(path, "t2m", missing_chunks="raise")
    for read in (array, array.to_dask()):
        assert_array_equal(read[8:, :12], raw[8:, :12])
        with pytest.raises(MissingChunkError):
            np.asarray(read[7:, :12])


def test_nested_records(tmp_path):
    fields = [{"name": name, "data_type": "int16"} for name in "ab"]
    codecs = [shard((4,), [shard((2,), [LITTLE])])]
    kind = {"data_type": codec("struct", fields=fields), "fill_value": {"a": 0, "b": 0}}
    put(tmp_path / "zarr.json", array_document((8,), (8,), codecs, **kind))
    put(tmp_path / "bits/zarr.json", array_document((8,), (8,), codecs, "int32"))
    bits = np.array([1, 2, 0, 0, 5, 6, 7, 8], "<i4")
    store_values(tmp_path / "bits", bits)
    (tmp_path / "bits/c").rename(tmp_path / "c")
    assert xb.open_array(tmp_path)[...].tobytes() == bits.tobytes()
    array = xb.open_array(tmp_path, missing_chunks="raise")
    assert array[[1, 4]]["a"].tolist() == [2, 5]
    with pytest.raises(MissingChunkError):
        array[3:]


def test_a_read_warns_once(tmp_path):
    write_field(tmp_path, "chunks", HOLES)
    with pytest.warns(RuntimeWarning, match="'t2m/c/1/0'.*absent chunks: 8") as said:
        open_ours(tmp_path, missing_chunks="warn").load()
    assert len(said) == 1


def test_a_cluster_raises_and_warns_its_client(tmp_path, client):
    raw = write_field(tmp_path, "shards", HOLES)

    def read(policy):
        field = open_ours(tmp_path, missing_chunks=policy, chunks={}).t2m
        return field.compute(scheduler=client).values

    assert_array_equal(np.isnan(read("nan")), raw == 0)
    with pytest.raises(MissingChunkError, match="variable 't2m', key 't2m/c/"):
        read("raise")
    heard = threading.Event()
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda message, *_: "chunk is absent" in str(message) and heard.set()
        read("warn")
        assert heard.wait(30)


DAYS = {"units": "days since 2000-01-01"}


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("name", ["time", "other"])
@pytest.mark.parametrize(
    ("data_type", "fill", "attributes"),
    [
        ("float32", 0, {}),
        ("complex64", [0, 0], {}),
        ("int32", 0, DAYS),
        ("int32", 0, DAYS | {"calendar": "noleap"}),
        ("float64", 9.969209968386869e36, DAYS),
        ("int32", 0, {"units": "days", "dtype": "timedelta64[s]"}),
    ],
)
def test_coordinates_and_times(tmp_path, data_type, fill, attributes, name, chunks):
    document = array_document((6,), (2,), data_type=data_type, attributes=attributes)
    write_group(tmp_path, {name: document | {"fill_value": fill}})
    store_values(tmp_path / name, np.arange(1, 7))
    whole = xr.load_dataset(tmp_path, engine="zarr")[name]
    (tmp_path / name / "c/1").unlink()

    found = open_ours(tmp_path, missing_chunks="nan", chunks=chunks)[name].compute()
    assert found.dtype == whole.dtype
    assert found.isnull().values.tolist() == [False, False, True, True, False, False]
    assert_array_equal(found.values[[0, 1, 4, 5]], whole.values[[0, 1, 4, 5]])
    with pytest.raises(MissingChunkError, match=f"{name}/c/1"):
        open_ours(tmp_path, missing_chunks="raise", chunks=chunks).load()
