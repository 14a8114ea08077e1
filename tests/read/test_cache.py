"""Shard indexes and decoded chunks are remembered, for one version of a file and no longer."""

import os

import numpy as np
import pytest
import zarr

import xr_backend as xb
from xr_backend.runtime import cache

VALUES = np.arange(64 * 64, dtype="i4").reshape(64, 64)


def write(path, values, age):
    """A file's version is trusted only once its timestamp has had time to tick."""
    zarr.create_array(path, data=values, chunks=(8, 64), shards=(64, 64), overwrite=True)
    os.utime(path / "c/0/0", (age, age))


@pytest.fixture
def path(tmp_path):
    cache.CHUNKS.clear()
    write(tmp_path, VALUES, 1000)
    return tmp_path


def cost(array, key):
    with xb.counters() as counted:
        values = array[key]
    return values.tolist(), counted.requests, counted.chunks_decoded


def test_an_index_is_read_once(path):
    assert cost(xb.open_array(path), (0, 1)) == (1, 2, 1)
    assert cost(xb.open_array(path), (9, 0)) == (9 * 64, 1, 1)


def test_stepping_through_maps_decodes_each_chunk_once(path):
    array = xb.open_array(path, chunk_cache="1MB")
    with xb.counters() as counted:
        for row in range(64):
            array[row][:] = -1  # the caller's copy
            np.testing.assert_array_equal(array[row], VALUES[row])
            array[row // 8 * 8 : row // 8 * 8 + 8][:] = -1
    assert counted.chunks_decoded == 8


@pytest.mark.parametrize("chunk_cache", [0, "1MB"])
def test_a_rewritten_shard_is_read_again(path, chunk_cache):
    array = xb.open_array(path, chunk_cache=chunk_cache)
    array[...]
    write(path, VALUES % 7, 2000)
    np.testing.assert_array_equal(array[...], VALUES % 7)
    (path / "c/0/0").unlink()
    assert not array[...].any()


def test_the_caches_keep_to_their_budgets(path, monkeypatch):
    array = xb.open_array(path, chunk_cache=6000)
    array[...]
    assert 0 < cache.CHUNKS.nbytes <= 6000
    assert cost(array, (63, 0))[2] == 0
    assert cost(array, (0, 0))[2] == 1

    cache.INDEXES.clear()
    monkeypatch.setattr(cache, "INDEX_BYTES", 2000)
    zarr.create_array(path / "many", data=VALUES, chunks=(1, 64), shards=(2, 64))
    for shard in (path / "many/c").glob("*/0"):
        os.utime(shard, (1000, 1000))
    xb.open_array(path / "many")[...]
    assert 0 < cache.INDEXES.nbytes <= 2000
