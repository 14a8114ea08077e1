"""Data types, fill values, keys, grids, legacy spellings, and what is refused."""

import json
import pickle

import ml_dtypes
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import xr_backend as xb
from tests.catalog import samples
from tests.catalog.samples import (
    BIG,
    CRC,
    LITTLE,
    ZSTD,
    codec,
    parse,
    save,
    shard,
    v2_array,
    v3_array,
)
from xr_backend.catalog.zarr import attributes, documents
from xr_backend.errors import LimitError, MetadataError, UnsupportedError
from xr_backend.runtime.options import Limits

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

FILLS = [
    *[(t, 7) for t in ("i1", "u1", ">i2", "u2", "i4", ">u4", "i8", "f2", ">f4", "f8")],
    *[("u8", 2**64 - 1), ("?", True), ("f4", np.nan), ("f8", -np.inf), (">c8", 1 - 2j)],
    *[("c16", complex(np.nan, 1)), ("M8[s]", np.datetime64(5, "s")), ("m8[10ms]", "NaT")],
    *[("U3", "é"), (">U2", "ab"), ("S3", b"a"), ("V2", b"ab"), ("T", "none")],
    ([("a", "<i2"), ("b", "<f8")], (3, 0.5)),
]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("dtype", "fill"), FILLS, ids=str)
def test_types_and_fills_that_zarr_python_writes(dtype, fill, zarr_format, tmp_path):
    dtype = np.dtype(dtype)
    fill = np.array(fill, dtype)[()]
    theirs = zarr.create_array(
        tmp_path, shape=(5,), chunks=(2,), dtype=dtype, fill_value=fill, zarr_format=zarr_format
    )
    theirs[:2] = np.frombuffer(b"wxyz", dtype) if dtype == "V2" else np.arange(2).astype(dtype)
    ours, expected = xb.open_array(tmp_path), theirs[...]
    assert ours.dtype == (dtype if dtype.hasobject else dtype.newbyteorder("="))
    assert_array_equal(ours[...], expected)
    assert type(ours.fill_value) is type(theirs.fill_value) or dtype.kind in "SU"
    assert_array_equal(ours.fill_value, theirs.fill_value)


@pytest.mark.parametrize("serializer", [LITTLE, BIG], ids=["little", "big"])
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "int2"])
def test_narrow_types_that_tensorstore_writes(name, serializer, tmp_path):
    pytest.importorskip("tensorstore")
    values = np.array([-2, 0, 1, 1]).astype(getattr(ml_dtypes, name))
    document = v3_array([serializer], name, 1, (2,)) | {"shape": [4]}
    objects = samples.write_with_tensorstore(document, values)
    assert "c/1" not in objects
    assert xb.open_array(save(tmp_path, document, objects))[...].tobytes() == values.tobytes()
    chain = parse(document).chain
    assert chain.decode([chain.encode(values[:2])], (2,)).tobytes() == values[:2].tobytes()


def test_bits_outside_a_value_are_ignored():
    nibbles = parse(v3_array(["bytes"], "uint4")).chain.decode([b"\xf1\x02"], (2,))
    flags = parse(v3_array(["bytes"], "bool")).chain.decode([b"\xfe\x00"], (2,))
    assert (nibbles.tobytes(), flags.tobytes()) == (b"\1\2", b"\1\0")


STRUCT = codec("struct", fields=[{"name": "a", "data_type": "int16"}])


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (v3_array([BIG], fill_value="0x7fc00001"), np.uint32(0x7FC00001).view("f4")),
        (v3_array(fill_value=-0.0), np.float32(-0.0)),
        (v3_array(data_type="bfloat16", fill_value="0x3f80"), ml_dtypes.bfloat16(1)),
        (v3_array(data_type="complex64", fill_value=["0x3f800000", 2]), np.complex64(1 + 2j)),
        (v3_array(data_type="int16", fill_value=-3.0), np.int16(-3)),
        (v3_array(data_type="int64", fill_value=str(2**63 - 1)), np.int64(2**63 - 1)),
        (v3_array(data_type="r16", fill_value=[1, 2]), np.void(b"\1\2")),
        (v3_array([BIG], STRUCT, {"a": 258}), np.array((258,), [("a", "i2")])),
        (v2_array(dtype=[["a", ">i2"]], fill_value="AQI="), np.array((258,), [("a", "i2")])),
        (v2_array(dtype=">S1", fill_value=""), np.array(b"", "S1")),
        (v2_array(dtype="<U4", fill_value=0), np.array("", "U4")),
        (v2_array(fill_value="-9999"), np.float32(-9999)),
        (v2_array(fill_value=None), np.float32(0)),
    ],
)
def test_fill_spellings(document, expected):
    meta = parse(document)
    assert (meta.dtype, meta.fill.tobytes()) == (expected.dtype, expected.tobytes())
    assert (meta.fill_value is None) == (document["fill_value"] is None)


@pytest.mark.parametrize(
    ("document", "key", "scalar_key"),
    [
        (v3_array(), "c/1/2", "c"),
        (v3_array(chunk_key_encoding=codec("default", separator=".")), "c.1.2", "c"),
        (v3_array(chunk_key_encoding="v2"), "1.2", "0"),
        (v3_array(chunk_key_encoding=codec("v2", separator="/")), "1/2", "0"),
        (v2_array(), "1.2", "0"),
        (v2_array(dimension_separator="/"), "1/2", "0"),
    ],
)
def test_keys(document, key, scalar_key):
    assert (parse(document).key((1, 2)), parse(document).key(())) == (key, scalar_key)


def rectilinear(*axes):
    return codec("rectilinear", kind="inline", chunk_shapes=list(axes))


@pytest.mark.parametrize(
    "codecs", [[LITTLE], [shard((1, 2, 5), [LITTLE])]], ids=["plain", "shards"]
)
def test_rectilinear_grids(codecs, tmp_path):
    if "rectilinear_chunks" not in zarr.config.get("array"):
        pytest.skip("this zarr-python cannot write rectilinear grids")
    values = samples.values_of(np.dtype("f4"))
    save(tmp_path, v3_array(codecs, chunk_grid=rectilinear([[1, 2], 3], [4, 2, 2], 5)))
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.open_array(tmp_path, mode="r+")[...] = values
    assert_array_equal(xb.open_array(tmp_path)[...], values)


def test_runs_of_chunks_are_not_expanded():
    meta = parse(v3_array(shape=(2**60,), chunk_grid=rectilinear([3, [2, 2**62], 5])))
    assert meta.chunks[0].cell_of(2**59 + 3) == 2**58 + 1
    with pytest.raises(LimitError):
        _ = meta.encoding


OPTIONAL = {"name": "unheard-of", "must_understand": False}


@pytest.mark.parametrize(
    ("spelled", "meant"),
    [
        (v3_array(["bytes", "crc32c"]), v3_array([LITTLE, CRC])),
        (v3_array([codec("endian", endian="big")]), v3_array([BIG])),
        (v3_array([codec("transpose", order="C"), LITTLE]), v3_array()),
        (v3_array([codec("transpose", order="F"), BIG]), v2_array(dtype=">f4", order="F")),
        (v3_array([LITTLE, OPTIONAL], extra=OPTIONAL, storage_transformers=[OPTIONAL]), v3_array()),
        (v3_array(data_type={"name": "float32"}, shape=(4.0, 6.0, 10.0)), v3_array()),
        (v2_array({"id": "zstd", "level": "1", "checksum": "NO"}, []), v3_array([LITTLE, ZSTD])),
        (v2_array(unknown=1), v2_array()),
    ],
)
def test_other_spellings_mean_the_same(spelled, meant):
    assert (parse(spelled).chain, parse(spelled).shape) == (parse(meant).chain, samples.SHAPE)


def nested(depth):
    return [shard(samples.SHAPE, nested(depth - 1))] if depth else [LITTLE]


@pytest.mark.parametrize(
    ("document", "error", "words"),
    [
        (v2_array(None, [{"id": "pickle"}], "|O"), UnsupportedError, "run any code"),
        (v2_array({"id": "pickle"}), UnsupportedError, "run any code"),
        (v3_array([shard((1, 1, 1), ["numcodecs.pickle"])]), UnsupportedError, "run any code"),
        (v2_array({"id": "imagecodecs_jpeg"}), UnsupportedError, "imagecodecs_jpeg"),
        (v3_array(["packbits"], "bool"), UnsupportedError, "packbits"),
        (v3_array([LITTLE, "\x1b[2J"]), UnsupportedError, r"'\\x1b\[2J'"),
        (v3_array(extra={}), UnsupportedError, "extra"),
        (v3_array(storage_transformers=[{"name": "x"}]), UnsupportedError, "transformer"),
        (v3_array(data_type=OPTIONAL), UnsupportedError, "data type"),
        (v3_array(chunk_grid=OPTIONAL), UnsupportedError, "grid"),
        (v3_array(chunk_key_encoding=OPTIONAL), UnsupportedError, "key encoding"),
        (v2_array(dtype="i4,O"), UnsupportedError, "data type"),
        (v2_array(dtype=[["a", "|O"]]), UnsupportedError, "field"),
        (v2_array(dtype="|O"), MetadataError, "filter"),
        (v3_array([]), MetadataError, "serializer"),
        (v3_array([ZSTD, LITTLE]), MetadataError, "serializer"),
        (v3_array([LITTLE, LITTLE]), MetadataError, "serializer"),
        (v3_array([LITTLE], "string", ""), MetadataError, "bytes codec"),
        (v3_array([codec("transpose", order=[0, 0, 1]), LITTLE]), MetadataError, "order"),
        (v3_array([shard((3, 3, 5), [LITTLE])]), MetadataError, "whole number of chunks"),
        (v3_array([shard((2, 3, 5), [LITTLE], [LITTLE, ZSTD])]), MetadataError, "fixed size"),
        (v3_array(chunk_grid=rectilinear([1, 2], 6, 10)), MetadataError, "4 or more"),
        (v3_array(data_type="uint8", fill_value=256), MetadataError, "fill_value"),
        (v3_array(data_type="int4", fill_value=8), MetadataError, "fill_value"),
        (v3_array(data_type="int16", fill_value="NaN"), MetadataError, "fill_value"),
        (v3_array(data_type="int16", fill_value=0.5), MetadataError, "fill_value"),
        (v3_array(data_type="float8_e4m3fn", fill_value="Infinity"), MetadataError, "fill_value"),
        (v3_array(dimension_names=["x"]), MetadataError, "dimension names"),
        (v2_array(chunks=[0, 1, 1]), MetadataError, "chunks"),
        (v2_array(shape=[-1]), MetadataError, "shape"),
        (v2_array(shape=[2**63]), MetadataError, "shape"),
        (v2_array(dimension_separator="/../"), MetadataError, "separator"),
        (v2_array(shape=[1] * 33), LimitError, "limits.dimensions"),
        (v2_array(shape=[2**40] * 3), LimitError, "limits.chunk_bytes"),
        (v2_array(dtype="|S2000000000", shape=[1]), LimitError, "limits.string_bytes"),
        (v3_array([shard((1,), [LITTLE])], shape=[2**40]), LimitError, "limits.index_bytes"),
        (v3_array([shard((2**20,), [LITTLE]), CRC], shape=[2**40]), LimitError, "chunk_bytes"),
        (v3_array(nested(9)), LimitError, "limits.shard_depth"),
        (v3_array([LITTLE] + [ZSTD] * 1000), LimitError, "limits.codecs"),
    ],
)
def test_refusals(document, error, words):
    with pytest.raises(error, match=words):
        parse(document)


def test_a_shard_may_be_larger_than_a_chunk_may():
    assert parse(v3_array([shard((2**20,), [LITTLE])], shape=[2**40])).sharding


@pytest.mark.parametrize("name", samples.NAMES)
def test_metadata_pickles_the_same_each_time(name):
    text = json.dumps(samples.DOCUMENTS[name])
    meta, values, stored = samples.sample(name)
    first, second = (pickle.dumps(parse(json.loads(text))) for _ in range(2))
    assert first == second
    copy = pickle.loads(first)
    assert_array_equal(copy.chain.decode([stored], meta.shape)[0], values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
def test_json_as_editors_save_it(encoding):
    text = '{\r\n\t"units": "°C",\r\n "n": 18446744073709551615, "low": -Infinity}\r\n'
    expected = {"units": "°C", "n": 2**64 - 1, "low": -np.inf}
    assert documents.parse(text.encode(encoding), Limits()) == expected


@pytest.mark.parametrize("text", ["", "[]", '{"a": 1', '{"a": ' + "9" * 5000 + "}"])
def test_text_that_is_no_json_object(text):
    with pytest.raises(MetadataError):
        documents.parse(text.encode(), Limits())


def test_json_depth_counts_only_structure():
    shallow = {"text": '\\"' + "[" * 500 + "\\", "lists": [[]] * 500}
    assert documents.parse(json.dumps(shallow).encode(), Limits(json_depth=3)) == shallow
    with pytest.raises(LimitError, match="json_depth"):
        documents.parse(b'{"]]\\"": ' + b"[" * 100_000, Limits())


@pytest.mark.parametrize(
    ("fields", "attrs", "expected"),
    [
        ({}, {"_ARRAY_DIMENSIONS": ["x"]}, ("x",)),
        ({}, {"_ARRAY_DIMENSIONS": "x"}, ("x",)),
        ({}, {"_nczarr_array": {"dimension_references": ["/g/x"]}}, ("x",)),
        ({"_NCZARR_ARRAY": {"dimrefs": ["/x"]}}, {}, ("x",)),
        ({}, {"_ARRAY_DIMENSIONS": []}, ("_scalar_",)),
        ({}, {"_ARRAY_DIMENSIONS": ["y", "x"]}, None),
        ({}, {}, None),
    ],
)
def test_v2_dimension_names(fields, attrs, expected):
    assert attributes.dims({"shape": [1]} | fields, attrs, 2) == expected
    assert attributes.of_array(attrs | {"units": "K"}, 2) == {"units": "K"}
