"""create_array and `a[key] = values`, against a NumPy model and independent readers."""

import time
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import zarr

import xr_backend as xb
from tests import cases
from tests.cases import assert_same_bits, choose
from tests.write.oracles import by_tensorstore, files
from xr_backend.write.plan import layout
from xr_backend.write.shards import patch

STACKED = [
    {"name": "transpose", "configuration": {"order": [1, 0]}},
    "bytes",
    *("blosc", "crc32c", "gzip", "zstd"),
]


def random_write(rng, array, model):
    key = cases.random_key(rng, model.shape)
    if model.ndim and rng.random() < 0.3:
        key = choose(rng, [rng.random(model.shape) < 0.3, cases.random_index(rng, len(model))])
    shape = model[key].shape
    new = cases.random_values(rng, choose(rng, [shape, shape, shape[-1:], ()]), model.dtype)
    array[key] = model[key] = array.fill_value if rng.random() < 0.15 else new


@pytest.mark.parametrize("seed", range(64))
def test_random_writes_to_any_store_agree_with_numpy(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(patch, "TILE_BYTES", choose(rng, [1, 200, 2**20]))
    oracle = cases.write_random_store(tmp_path, rng)
    model = np.array(oracle[...], oracle.dtype.newbyteorder("="))
    array = xb.open_array(tmp_path, "v", mode="r+", write_empty_chunks=bool(seed % 2))
    for _ in range(3):
        random_write(rng, array, model)
        assert_same_bits(array[...], model)
    assert_same_bits(by_tensorstore(tmp_path / "v", oracle.metadata.zarr_format), model)
    if seed % 3 == 0:
        assert_same_bits(oracle[...], model)


@pytest.mark.parametrize("seed", range(20))
def test_random_new_arrays_are_read_by_others(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 12, rng.integers(4)).tolist())
    chunks = rng.integers(2, 6, len(shape))
    model = np.full(shape, 1, choose(rng, cases.DTYPES))
    array = xb.create_array(
        tmp_path,
        "a/b",
        shape=shape,
        dtype=model.dtype,
        chunks=chunks,
        shards=chunks * rng.integers(1, 4, len(shape)) if seed % 2 and shape else None,
        codecs=choose(rng, [None, [], ["gzip"], ["blosc", "crc32c"]]),
        fill_value=1,
    )
    for _ in range(3):
        random_write(rng, array, model)
    assert_same_bits(zarr.open_group(tmp_path, mode="r")["a"]["b"][...], model)
    assert_same_bits(by_tensorstore(tmp_path / "a/b"), model)


class Tagged(np.ndarray):
    pass


class TaggedPrototype(xb.Prototype):
    def empty(self, shape, dtype, order="C"):
        return np.empty(shape, dtype, order).view(Tagged)


@pytest.mark.parametrize("kind", ["numpy", "custom", pytest.param("cupy", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shards", [None, (10, 10)])
@pytest.mark.parametrize(("side", "codecs"), [(9, None), (10, STACKED)])
def test_a_prototype_gets_back_what_it_wrote(tmp_path, side, codecs, shards, kind):
    expected = np.arange(side * side, dtype="uint16").reshape(side, side)
    if kind == "cupy":
        block = xb.to_device(expected)
    else:
        block = expected.view(Tagged if kind == "custom" else np.ndarray)
    array = xb.create_array(
        tmp_path,
        shape=expected.shape,
        dtype="uint16",
        chunks=(5, 5),
        shards=shards,
        codecs=codecs,
        prototype=TaggedPrototype() if kind == "custom" else kind,
    )
    with xb.counters() as counted:
        array[:] = block
        array[1:7, 4] = expected[1:7, 4]
    assert (counted.uploads, counted.downloads) == (0, kind == "cupy")
    found = array[:]
    assert type(found) is type(block)
    assert_same_bits(xb.to_host(found), expected)
    assert_same_bits(zarr.open_array(tmp_path)[:], expected)
    assert_same_bits(by_tensorstore(tmp_path), expected)


@pytest.mark.parametrize(
    "expected",
    [
        np.array(["a", "", "héllo", "d", "e"], np.dtypes.StringDType()),
        np.array(["a", "", "héllo", "d", "e"]),
        np.array([b"a", b"", b"abc", b"d", b"e"]),
        np.arange(5).astype("M8[s]"),
        np.arange(5).astype(ml_dtypes.bfloat16),
        np.array([(n, n / 2) for n in range(5)], [("a", "i2"), ("b", "f4")]),
    ],
    ids=lambda values: values.dtype.name,
)
def test_other_types(tmp_path, expected):
    if expected.dtype.names and zarr.__version__.startswith("3.1."):
        pytest.skip("zarr-python 3.1 does not know the struct data type")
    shapes = {"shape": 5, "chunks": 2, "shards": 4}
    array = xb.create_array(tmp_path, dtype=expected.dtype, write_empty_chunks=False, **shapes)
    array[:3], array[3:] = expected[:3], expected[3:]
    bfloat = expected.dtype == ml_dtypes.bfloat16
    found = by_tensorstore(tmp_path) if bfloat else zarr.open_array(tmp_path)[:]
    assert found.tolist() == array[:].tolist() == expected.tolist()


@pytest.mark.filterwarnings("ignore")
def test_nested_shards(tmp_path):
    inner = zarr.codecs.ShardingCodec(chunk_shape=(2,))
    outer = zarr.codecs.ShardingCodec(chunk_shape=(4,), codecs=[inner])
    shapes = {"shape": (14,), "chunks": (8,)}
    oracle = zarr.create_array(tmp_path, dtype="i4", serializer=outer, compressors=None, **shapes)
    oracle[:2] = 7
    xb.open_array(tmp_path, mode="r+")[3:9] = 5
    assert oracle[:].tolist() == [7, 7, 0, *[5] * 6, *[0] * 5]


def test_a_partial_write_decodes_only_the_chunks_that_it_cuts(tmp_path):
    array = xb.create_array(tmp_path, shape=(20, 20), dtype="i4", chunks=5, shards=20)
    array[:] = 0
    with xb.counters() as whole:
        array[:] = 1
    with xb.counters() as covering:
        array[15:, :10] = 2
    with xb.counters() as cutting:
        array[3:10, :5] = 3
    assert whole.bytes_read == (tmp_path / "zarr.json").stat().st_size
    assert (covering.chunks_decoded, cutting.chunks_decoded) == (0, 1)


def test_chunks_of_fill_are_stored_unless_asked_otherwise(tmp_path):
    array = xb.create_array(tmp_path, shape=8, dtype="f4", chunks=2, shards=4)
    array[:] = 0
    assert not xb.open_array(tmp_path, missing_chunks="raise")[:].any()
    xb.open_array(tmp_path, mode="r+", write_empty_chunks=False)[:] = [-0.0, *[0] * 7]
    assert set(files(tmp_path)) == {"zarr.json", "c/0"}
    strict = xb.open_array(tmp_path, missing_chunks="raise")
    assert np.signbit(strict[0])
    with pytest.raises(xb.errors.MissingChunkError):
        strict[2]


def test_caches_never_hide_a_write(tmp_path):
    array = xb.create_array(tmp_path, shape=8, dtype="i4", chunks=2, shards=8)
    cached = xb.open_array(tmp_path, chunk_cache="1MB")
    for value in range(3):
        array[:] = value
        assert (cached[:] == value).all()
        time.sleep(0.06)  # only a file that has settled is cached
        assert (cached[:] == value).all()


@pytest.mark.parametrize("kind", ["local", "dict"])
def test_threads_that_share_a_shard_lose_nothing(tmp_path, kind):
    store = tmp_path if kind == "local" else {}
    array = xb.create_array(store, "v", shape=(64, 4), dtype="i4", chunks=(4, 4), shards=(64, 4))

    def write(row):
        where = (tmp_path / "v",) if kind == "local" and row % 2 else (store, "v")
        xb.open_array(*where, mode="r+")[row] = row

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(64)))
    assert (array[:] == np.arange(64)[:, None]).all()


def test_dask_stores_into_an_array_and_is_taken_as_a_value(tmp_path):
    array = xb.create_array(tmp_path, shape=30, dtype="i8", chunks=4, shards=16)
    da.store(da.arange(30, chunks=3), array, lock=False)
    array[:5] = da.ones(5)
    assert array[:].tolist() == [1] * 5 + list(range(5, 30))


@pytest.mark.parametrize("length", [8, 5])
def test_a_damaged_shard_is_replaced_whole_but_not_patched(tmp_path, length):
    array = xb.create_array(tmp_path, shape=length, dtype="i4", chunks=2, shards=8)
    array[:] = 1
    (tmp_path / "c/0").write_bytes(b"junk" * 40)
    with pytest.raises(xb.errors.CorruptDataError, match="c/0"):
        array[0] = 2
    assert (tmp_path / "c/0").read_bytes() == b"junk" * 40
    array[:] = 3
    assert (array[:] == 3).all()


def test_a_damaged_chunk_at_the_edge_is_repaired_by_writing_it(tmp_path):
    array = xb.create_array(tmp_path, shape=5, dtype="i4", chunks=3)
    array[:] = 1
    (tmp_path / "c/1").write_bytes(b"junk" * 4)
    array[3:] = 2
    assert array[:].tolist() == [1, 1, 1, 2, 2]


def test_bad_writes_change_nothing(tmp_path):
    array = xb.create_array(tmp_path, shape=4, dtype="u1")
    array[:] = 1
    before = files(tmp_path)
    with pytest.raises(xb.errors.UnsupportedError, match="r\\+"):
        xb.open_array(tmp_path)[0] = 2
    for bad, error in [([1, 2], ValueError), (300, OverflowError), (np.ma.masked, TypeError)]:
        with pytest.raises(error):
            array[:] = bad
    with pytest.raises(FileExistsError, match="overwrite=True"):
        xb.create_array(tmp_path, shape=4, dtype="u1")
    with pytest.raises(FileExistsError, match="is an array"):
        xb.create_array(tmp_path, "c", shape=4, dtype="u1", overwrite=True)
    for bad in [{"chunks": 0}, {"chunks": (1, 1)}, {"chunks": 3, "shards": 4}, {"codecs": ["x"]}]:
        with pytest.raises(xb.errors.XrBackendError):
            xb.create_array(tmp_path, shape=4, dtype="u1", overwrite=True, **bad)
    assert files(tmp_path) == before
    assert not xb.create_array(tmp_path, shape=6, dtype="u1", overwrite=True)[:].any()


def test_new_arrays_keep_consolidated_metadata_true(tmp_path):
    cases.write_climate(tmp_path, days=4)
    xb.create_array(tmp_path, "g/new", shape=3, dtype="i4", dims=["x"], attrs={"a": np.int8(1)})
    xb.create_array(tmp_path, "t2m", shape=2, dtype="i4", overwrite=True)
    group = zarr.open_consolidated(tmp_path)
    assert (group["g/new"].attrs["a"], group["t2m"].shape) == (1, (2,))


@pytest.mark.parametrize("grow", [True, False])
def test_chosen_layouts_are_bounded_and_follow_the_blocks(grow):
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape = tuple(int(10**power) for power in rng.uniform(0, 4, rng.integers(1, 5)))
        block = tuple(choose(rng, [n, int(rng.integers(1, n + 1))]) for n in shape)
        chunks, shards = layout.choose(shape, 4, None, block, grow=grow)
        assert 4 * np.prod(chunks) <= layout.CHUNK_BYTES
        assert 4 * np.prod(shards) <= 1.25 * layout.SHARD_BYTES
        for n, b, chunk, shard in zip(shape, block, chunks, shards, strict=True):
            assert shard % chunk == 0
            assert b == n or b % shard == 0 or (grow and (shard % b == 0 or shard >= n))
