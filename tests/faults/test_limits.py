"""Bombs and absurd metadata, through the public functions."""

import bz2
import gzip
import json
import os
import struct
import sys

import dask
import numpy as np
import pytest
import zstandard

import xr_backend as xb
from tests.catalog.samples import GZIP, LITTLE, ZSTD, blosc, codec, numcodec, shard
from tests.faults.conftest import array_document, open_ours, put, python, write_field, write_group
from xr_backend.errors import LimitError

MIB = 2**20


def nested(depth):
    return [shard((1,), nested(depth - 1))] if depth else [LITTLE]


def absurd_documents():
    """With the limit that refuses each."""
    wide = codec("fixed_length_utf32", length_bytes=2**31 - 4)
    return {
        "chunk_bytes": array_document((2**50,), (2**40,)),
        "index_bytes": array_document((2**30,), (2**30,), [shard((1,), [LITTLE])]),
        "dimensions": array_document((1,) * 999, (1,) * 999, dims=["x"] * 999),
        "shard_depth": array_document((1,), (1,), nested(12)),
        "json_depth": array_document(
            (1,), (1,), attributes=json.loads('{"a":' * 200 + "0" + "}" * 200)
        ),
        "codecs": array_document((1,), (1,), [LITTLE, *[ZSTD] * 9999]),
        "string_bytes": array_document((1,), (1,), data_type=wide, fill_value=""),
        "objects": array_document((2**60,), (1,), dims=["v"]),
        "coordinate_bytes": array_document((2**32,), (2**29,), dims=["v"]),
    }


def bombs():
    """Codecs, and a chunk that decodes to 2 GB or more, or says that it does."""
    zeros = bytes(8 * MIB)
    sized, unsized = (
        zstandard.ZstdCompressor(write_content_size=say).compress(zeros) * 256 for say in (1, 0)
    )
    strings = codec("vlen-utf8")
    return {
        "zstd": ([LITTLE, ZSTD], sized),
        "zstd-unsized": ([LITTLE, ZSTD], unsized),
        "gzip": ([LITTLE, GZIP], gzip.compress(zeros) * 256),
        "bz2": ([LITTLE, numcodec("bz2")], bz2.compress(zeros) * 256),
        "lz4": ([LITTLE, numcodec("lz4")], struct.pack("<I", 2**31 - 1) + bytes(99)),
        "blosc": ([LITTLE, blosc("lz4")], struct.pack("<4B3I", 2, 1, 33, 4, 2**31 - 99, MIB, 16)),
        "stacked": ([LITTLE, GZIP, ZSTD], unsized),
        "wrapped-shard": ([shard((MIB // 2,), [LITTLE]), ZSTD], unsized),
        "strings-zstd": ([strings, ZSTD], unsized),
        "strings-count": ([strings], struct.pack("<II", 2**32 - 1, 2**32 - 1)),
    }


def write_hostile(folder):
    for name, document in absurd_documents().items():
        write_group(folder / name, {"v": document})
    for name, (codecs, chunk) in bombs().items():
        fields = {"data_type": "string", "fill_value": ""} if "strings" in name else {}
        write_group(folder / name, {"v": array_document((MIB,), (MIB,), codecs, **fields)})
        (folder / name / "v/c").mkdir()
        (folder / name / "v/c/0").write_bytes(chunk)
    for name, key in [("metadata_bytes", "v/zarr.json"), ("long-chunk", "v/c/0")]:
        write_group(folder / name, {"v": array_document((8,), (8,), [LITTLE, ZSTD])})
        put(folder / name / key, {})
        os.truncate(folder / name / key, 2**33)  # sparse


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")
def test_refusals_under_a_memory_cap(tmp_path):
    write_hostile(tmp_path)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": "."}
    with python("tests/faults/capped.py", tmp_path, env=environment) as child:
        try:
            outcomes = json.loads(child.communicate(timeout=120)[0])
        finally:
            child.kill()
    assert len(outcomes) == 21
    del outcomes["coordinate_bytes"]["verify"]  # which loads no coordinate
    for name, ways in outcomes.items():
        for way, (ours, message) in ways.items():
            assert ours, (name, way, message)
            if name in [*absurd_documents(), "metadata_bytes"]:
                assert f"xr_backend.limits.{name}" in message, (way, message)


@pytest.mark.parametrize("name", ["index_bytes", "metadata_bytes", "objects"])
def test_a_limit_can_be_raised_as_its_error_says(tmp_path, name):
    raw = write_field(tmp_path)
    setting = f"xr_backend.limits.{name}"
    with dask.config.set({setting: 2}), pytest.raises(LimitError, match=setting) as raised:
        open_ours(tmp_path, chunks={})
    assert raised.value.store == str(tmp_path)
    with dask.config.set({setting: int(str(raised.value).split("': ")[-1].split("}")[0])}):
        field = open_ours(tmp_path, chunks={}, mask_and_scale=False).t2m
    np.testing.assert_array_equal(field, raw)


def test_a_few_values_of_a_boundless_array(tmp_path):
    write_group(tmp_path, {"v": array_document((2**60,), (1,), fill_value=7)})
    array = xb.open_array(tmp_path, "v")
    assert array[-2:].tolist() == open_ours(tmp_path).v[-2:].values.tolist() == [7, 7]
    with pytest.raises(LimitError, match=r"limits\.objects"):
        array.to_dask()
