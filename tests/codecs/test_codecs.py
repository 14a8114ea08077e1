"""Every codec against another implementation, through real stores."""

import numcodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import xr_backend as xb
from tests.catalog import samples
from tests.catalog.samples import (
    BIG,
    CRC,
    CYCLE,
    LITTLE,
    ZSTD,
    codec,
    save,
    shard,
    v2_array,
    v3_array,
)
from xr_backend.codecs import blosc

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.mark.parametrize("name", samples.SHARED)
def test_we_and_zarr_python_read_each_other(name, tmp_path):
    meta, values, stored = samples.sample(name)
    document = samples.SHARED[name]
    ours = save(tmp_path / "ours", document, {meta.key((0, 0, 0)): stored})
    assert_array_equal(zarr.open_array(ours)[...], values)

    theirs = save(tmp_path / "theirs", document)
    zarr.open_array(theirs, mode="r+")[...] = values
    assert_array_equal(xb.open_array(theirs)[...], values, strict=True)


@pytest.mark.parametrize("name", samples.NAMES)
@pytest.mark.parametrize("count", [1, 5])
def test_a_batch_decodes_to_a_stack(name, count):
    meta, values, stored = samples.sample(name)
    size = 0 if meta.dtype.hasobject else count * values.nbytes
    scratch = np.full(size, 0xAB, np.uint8)
    stack = meta.chain.decode([memoryview(stored)] * count, values.shape, scratch)
    assert_array_equal(stack, np.stack([values] * count))
    if meta.chain.in_place:
        assert np.shares_memory(stack, scratch)
        assert scratch.tobytes() == values.tobytes() * count


def test_blosc_decodes_where_its_c_function_is_hidden(monkeypatch):
    monkeypatch.setattr(blosc, "_library", lambda: (numcodecs.blosc, None))
    meta, values, stored = samples.sample("blosc-zstd")
    assert_array_equal(meta.chain.decode([stored], values.shape)[0], values)
    with pytest.raises(xb.errors.CorruptDataError):
        meta.chain.decode([stored[:24] + bytes(len(stored) - 24)], values.shape)


INNER = shard((1, 3, 5), [LITTLE, ZSTD])
LAYOUTS = {
    "index-first": [shard((2, 3, 5), [CYCLE, BIG], [BIG], "start")],
    "transposed-index": [shard((2, 3, 5), [LITTLE], [codec("transpose", order=[3, 1, 0, 2]), BIG])],
    "transposed-shard": [CYCLE, shard((3, 2, 2), [LITTLE, CRC])],
    "twice-transposed": [
        CYCLE,
        codec("transpose", order=[1, 0, 2]),
        shard((5, 2, 1), [CYCLE, BIG]),
    ],
    "nested": [shard((2, 6, 5), [INNER])],
    "deeply-nested": [shard((4, 6, 5), [shard((2, 3, 5), [INNER], location="start")])],
    "nested-transposed": [CYCLE, shard((6, 5, 2), [CYCLE, shard((5, 1, 3), [BIG])])],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_shards_that_tensorstore_writes(name, tmp_path):
    pytest.importorskip("tensorstore")
    values = samples.values_of(np.dtype("f4"), (7, 11, 13))
    values[:1, :3, :5] = values[4:, :6, :10] = values[:2, 6:, 10:] = -1
    document = v3_array(LAYOUTS[name], fill_value=-1) | {"shape": values.shape}
    array = xb.open_array(
        save(tmp_path, document, samples.write_with_tensorstore(document, values))
    )
    assert_array_equal(array[...], values)
    with xb.counters() as counted:
        assert array[3, 4, 7] == values[3, 4, 7]
    assert counted.bytes_read < (tmp_path / "c/0/0/0").stat().st_size


def test_holes_in_a_nested_shard_are_masked():
    pytest.importorskip("tensorstore")
    document = v3_array([CYCLE, shard((3, 5, 2), [shard((3, 5, 1), [LITTLE])])], fill_value=-1)
    values = samples.values_of(np.dtype("f4"))
    values[1, :3, 5:] = values[2:, 3:, :5] = -1
    stored = samples.write_with_tensorstore(document, values)["c/0/0/0"]
    wrapped = samples.parse(document | {"codecs": [*document["codecs"], CRC]}).chain
    (decoded,) = wrapped.decode([wrapped.compressors[0].encode(stored)], values.shape)
    assert_array_equal(decoded.data, values)
    assert_array_equal(decoded.mask, values == -1)


SCALED = codec("scale_offset", offset=-3, scale=4)
MAPPED = {"encode": [["NaN", 255]], "decode": [[255, "NaN"]]}
CAST = codec("cast_value", data_type="uint8", scalar_map=MAPPED)


@pytest.mark.parametrize(
    ("codecs", "data_type", "fill"),
    [
        ([SCALED, LITTLE], "float32", 0),
        ([SCALED, BIG], "int16", 0),
        ([SCALED, CAST, {"name": "bytes"}], "float64", "NaN"),
        ([shard((2, 3, 5), [SCALED, CAST, {"name": "bytes"}])], "float32", "NaN"),
        ([SCALED, shard((2, 3, 5), [LITTLE])], "float32", 7),
    ],
)
def test_scaled_and_cast_values(codecs, data_type, fill, tmp_path):
    pytest.importorskip("cast_value_rs")
    if not hasattr(zarr.codecs, "CastValue"):
        pytest.skip("this zarr-python cannot write scale_offset or cast_value")
    values = samples.values_of(np.dtype(data_type))
    values[:2, :3, :5] = float(fill)
    zarr.open_array(save(tmp_path, v3_array(codecs, data_type, fill)), mode="r+")[...] = values
    assert_array_equal(xb.open_array(tmp_path)[...], values, strict=True)


def test_categories_and_ragged_arrays():
    labels = numcodecs.Categorize(["sea", "ice"], "<U3")
    words = np.array(["ice", "sea", "", "ice"])
    chain = samples.parse(v2_array(None, [labels.get_config()], "<U3", (4,))).chain
    assert_array_equal(chain.decode([bytes(labels.encode(words))], (4,))[0], words)

    ragged, rows = numcodecs.VLenArray("<i2"), np.array([np.arange(3), np.arange(0)], object)
    chain = samples.parse(v2_array(None, [ragged.get_config()], "|O", (2,))).chain
    assert [row.tolist() for row in chain.decode([ragged.encode(rows)], (2,))[0]] == [[0, 1, 2], []]


@pytest.mark.parametrize("name", ["zstd", "gzip", "bz2", "lzma"])
def test_a_chunk_may_be_several_streams(name):
    meta, values, _ = samples.sample(name)
    encode, raw = meta.chain.compressors[0].encode, values.tobytes()
    stored = b"".join(encode(part) for part in (raw[:100], b"", raw[100:]))
    assert_array_equal(meta.chain.decode([stored] * 3, values.shape), [values] * 3)


def test_netcdf_shuffles_by_the_item_size():
    values = samples.values_of(np.dtype("<f8"))
    stored = bytes(numcodecs.Shuffle(8).encode(values))
    for size in (0, "0", "8"):
        chain = samples.parse(v2_array(None, [{"id": "shuffle", "elementsize": size}], "<f8")).chain
        assert_array_equal(chain.decode([stored], values.shape)[0], values)


@pytest.mark.parametrize(
    "each",
    [
        numcodecs.FixedScaleOffset(270, 100, "<f4", "<i2"),
        numcodecs.FixedScaleOffset(-3, 7, ">f8", ">u4"),
        numcodecs.AsType(">f4", "<f8"),
        numcodecs.Quantize(2, "<f8", "<f4"),
        numcodecs.Delta("<i4"),
    ],
    ids=repr,
)
def test_a_filter_gives_the_bits_of_numcodecs_in_a_chunk_of_many_strips(
    each, tmp_path, monkeypatch
):
    monkeypatch.setattr("xr_backend.codecs.filters._STRIP", 64)
    dtype = getattr(each, "decode_dtype", None) or each.dtype
    stored = each.encode(np.random.default_rng(0).uniform(250, 300, 1000).astype(dtype))
    zstd, grid = numcodecs.Zstd(), {"shape": [1000], "chunks": [1000]}
    document = v2_array(zstd.get_config(), dtype=dtype.str, filters=[each.get_config()], **grid)
    save(tmp_path, document, {"0": zstd.encode(stored)})
    assert_array_equal(xb.open_array(tmp_path)[...], each.decode(stored))
