"""A file that is not in the page cache is asked for ahead of the reads, and no more of it."""

import os

import dask
import numpy as np
import pytest
import zarr

import xr_backend as xb
from xr_backend.cli.bench import page_cache

pytestmark = pytest.mark.skipif(not hasattr(os, "RWF_NOWAIT"), reason="needs Linux")
ROW = 2**20


@pytest.mark.parametrize("cached", [0, 0.5, 1])
def test_advice_covers_what_is_wanted_of_a_cold_shard(tmp_path, monkeypatch, cached):
    values = np.random.default_rng(0).integers(0, 256, (12, ROW), "u1")
    zarr.create_array(tmp_path, data=values, chunks=(1, ROW), shards=(12, ROW), compressors=None)
    advice, preadv = set(), os.preadv

    def partly_cached(fd, buffers, offset, flags):
        if not cached:
            raise BlockingIOError
        return preadv(fd, [buffers[0][: int(len(buffers[0]) * cached)]], offset)

    monkeypatch.setattr(os, "preadv", partly_cached)
    monkeypatch.setattr(os, "posix_fadvise", lambda fd, at, size, _: advice.add((at, size)))
    with dask.config.set({"xr_backend.kernels": "numpy"}):
        np.testing.assert_array_equal(xb.open_array(tmp_path)[3:9], values[3:9])
    assert advice == (set() if cached == 1 else {(row * ROW, ROW) for row in range(3, 9)})


def test_a_shard_that_is_really_cold_is_read_and_little_more(tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (64, ROW // 4), "u1")
    layout = {"chunks": (1, ROW // 4), "shards": values.shape, "compressors": None}
    zarr.create_array(tmp_path, data=values, **layout)
    files = [str(tmp_path / "c/0/0")]
    if not page_cache.evict(files):
        pytest.skip("files do not leave the page cache here")
    with xb.counters() as counted:
        np.testing.assert_array_equal(xb.open_array(tmp_path)[3::16], values[3::16])
    assert counted.chunks_decoded == 4
    assert page_cache.cached_share(files) < 0.5
