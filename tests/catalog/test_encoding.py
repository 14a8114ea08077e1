"""What was opened can be saved again by xarray."""

import copy
import json
import pickle

import numcodecs
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from tests.catalog import samples
from tests.catalog.samples import CRC, CYCLE, LITTLE, ZSTD, codec, save, shard, v2_array, v3_array

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

CASES = [
    (name, zarr_format)
    for name in samples.NAMES
    if name != "bytes-gzip"  # xarray stores byte strings at a fixed width
    for zarr_format in ((2, 3) if "dtype" in samples.DOCUMENTS[name] else (3,))
]


@pytest.mark.parametrize(("name", "zarr_format"), CASES)
def test_xarray_saves_with_our_encoding(name, zarr_format, tmp_path):
    meta, values, stored = samples.sample(name)
    source = save(tmp_path / "a", samples.DOCUMENTS[name], {meta.key((0, 0, 0)): stored})
    xr.open_dataset(source, engine="xr_backend").to_zarr(tmp_path / "b", zarr_format=zarr_format)
    saved = xr.open_dataset(tmp_path / "b", engine="zarr")["a"]
    assert_array_equal(saved.values.tolist(), values.tolist())
    if not meta.dtype.hasobject:  # older xarrays drop the encoding of strings
        assert len(saved.encoding["compressors"]) == len(meta.encoding["compressors"])


def test_v3_codecs_are_plain_dicts_of_the_inner_chunk():
    document = v3_array([CYCLE, shard((3, 5, 2), ["bytes", codec("zstd", level=1), "crc32c"])])
    encoding = samples.parse(document).encoding
    assert encoding == {
        "chunks": (2, 3, 5),
        "shards": (4, 6, 10),
        "filters": (CYCLE,),
        "serializer": LITTLE,
        "compressors": (ZSTD, CRC),
    }
    assert type(encoding["compressors"][0]) is dict
    json.dumps(encoding)


def test_v2_codecs_equal_those_of_numcodecs():
    blosc, delta = numcodecs.Blosc("lz4", 3, 2), numcodecs.Delta("<f4")
    encoding = samples.parse(v2_array(blosc.get_config(), [delta.get_config()])).encoding
    for same in (encoding, copy.deepcopy(encoding), pickle.loads(pickle.dumps(encoding))):
        assert (same["compressors"], same["filters"]) == ((blosc,), (delta,))
        assert same["compressors"][0].cname == "lz4"
        assert same["compressors"][0] != numcodecs.Blosc("lz4", 4, 2)


def test_rectilinear_chunks_end_with_the_array():
    grid = codec("rectilinear", kind="inline", chunk_shapes=[[[1, 2], 3, 9], [6, 2], [4, [3, 5]]])
    assert samples.parse(v3_array(chunk_grid=grid)).encoding["chunks"] == ((1, 1, 2), 6, (4, 3, 3))
