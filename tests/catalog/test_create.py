"""The documents of new arrays."""

import json

import ml_dtypes
import numcodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from tests.catalog import samples
from tests.catalog.samples import CRC, CYCLE, LITTLE, ZSTD, codec, parse, save
from tests.catalog.test_metadata import FILLS
from xr_backend.catalog.zarr.create import array_document
from xr_backend.errors import MetadataError, UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.mark.parametrize(("dtype", "fill"), [*FILLS, ("O", b"ab")], ids=str)
def test_zarr_python_opens_our_documents(dtype, fill, tmp_path):
    dtype = np.dtype(dtype)
    if dtype.names and not hasattr(zarr.dtype, "Struct"):
        pytest.skip("this zarr-python does not know the struct type")
    shards = None if dtype.kind == "V" else (4,)  # zarr-python 3.1 cannot shard these
    document = array_document([5], dtype, [2], shards=shards, fill_value=fill, dims=["x"])
    theirs = zarr.open_array(save(tmp_path, json.loads(json.dumps(document, allow_nan=False))))
    assert (theirs.chunks, theirs.shards, theirs.metadata.dimension_names) == ((2,), shards, ("x",))
    assert_array_equal(theirs[...], np.full(5, np.array(fill, dtype)))
    assert_array_equal(parse(document).fill, np.array(fill, dtype))


@pytest.mark.parametrize(
    "fill",
    [
        np.uint32(0xFFC00001).view("f4"),
        np.float16(-0.0),
        ml_dtypes.bfloat16("nan"),
        np.float32(0.1),
    ],
)
def test_fill_values_keep_their_bits(fill):
    text = json.dumps(array_document([1], fill.dtype, [1], fill_value=fill), allow_nan=False)
    assert parse(json.loads(text)).fill.tobytes() == fill.tobytes()


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "c8", "U2", "S2", "V2", "T", "O", "M8[s]"])
def test_the_default_fill_is_zero_empty_or_no_time(dtype):
    fill = parse(array_document([1], dtype, [1])).fill
    assert fill.item() in (0, "", b"", b"\0\0", None)


@pytest.mark.parametrize(
    ("codecs", "expected"),
    [
        (None, [LITTLE, ZSTD, CRC]),
        ([], [LITTLE]),
        ([CYCLE, "crc32c"], [CYCLE, LITTLE, CRC]),
        ([zarr.codecs.ZstdCodec(level=1)], [LITTLE, ZSTD]),
        ([numcodecs.Blosc("lz4")], [LITTLE, samples.blosc("lz4")]),
        ([zarr.codecs.BloscCodec(cname="lz4")], [LITTLE, samples.blosc("lz4")]),
        ([numcodecs.BitRound(3)], [samples.numcodec("bitround", keepbits=3), LITTLE]),
    ],
)
def test_codecs_are_spelled_out(codecs, expected):
    assert array_document(samples.SHAPE, "f4", samples.SHAPE, codecs=codecs)["codecs"] == expected


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"fill_value": 256}, MetadataError),
        ({"fill_value": 0.5}, MetadataError),
        ({"fill_value": np.nan}, MetadataError),
        ({"fill_value": np.int64(-1)}, MetadataError),
        ({"shards": [3]}, MetadataError),
        ({"dims": ["x", "y"]}, MetadataError),
        ({"codecs": [codec("zstd", level=99)]}, MetadataError),
        ({"codecs": [codec("zstd", levle=1)]}, MetadataError),
        ({"codecs": [codec("blosc", cname="zstandard")]}, UnsupportedError),
        ({"codecs": [codec("scale_offset")]}, UnsupportedError),
        ({"codecs": [numcodecs.Pickle()]}, UnsupportedError),
    ],
)
def test_what_cannot_be_written_is_refused(keywords, error):
    with pytest.raises(error):
        array_document([4], "u1", [2], **keywords)
