"""Each I/O mode on files of many disk blocks, whose chunks and ends lie anywhere in a block."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

from tests import cases
from xr_backend.runtime import tally

pytestmark = pytest.mark.filterwarnings("ignore:.*refuses io='direct'")
BLOCK = 4096


@pytest.mark.parametrize("seed", range(8))
def test_every_mode_reads_what_was_written(tmp_path, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 2**16, (9, 130, 170), "u2")
    expected = xr.DataArray(values, dims=("t", "y", "x"))
    layout = cases.random_layout(rng, values.shape, 3) | {"chunks": (3, 37, 41)}
    if layout.pop("shards", None):
        layout["shards"] = {"shape": (6, 111, 123), "index_location": ["start", "end"][seed % 2]}
    group = zarr.create_group(tmp_path)
    group.create_array("v", data=values, dimension_names=expected.dims, **layout)
    sizes = [file.stat().st_size for file in tmp_path.glob("v/c/*/*/*")]
    assert any(size > 2 * BLOCK and size % BLOCK for size in sizes)

    steps = [lambda array: array, *(cases.random_step(rng, expected.sizes) for _ in range(6))]
    for io in ("buffered", "mmap", "direct"):
        keywords = {"io": io, "consolidated": False, "cache": False}
        opened = xr.open_dataset(tmp_path, engine="xr_backend", **keywords).v
        for step in steps:
            cases.assert_same_bits(step(opened), step(expected))


@pytest.mark.skipif(sys.platform != "linux", reason="asks /proc how a file is read")
@pytest.mark.parametrize("chunks", [None, {}], ids=["eager", "dask"])
@pytest.mark.parametrize("io", ["buffered", "mmap", "direct"])
def test_each_mode_is_really_used(tmp_path, monkeypatch, io, chunks):
    """As the kernel sees it while a chunk is decoded: is the shard mapped, or opened uncached?"""
    values = np.arange(3 * BLOCK, dtype="u2")
    layout = {"chunks": (BLOCK,), "shards": values.shape, "dimension_names": ["x"]}
    zarr.create_group(tmp_path).create_array("v", data=values, **layout)
    shard, seen, add = str((tmp_path / "v/c/0").resolve()), set(), tally.add
    if io == "direct":
        try:
            os.close(os.open(shard, os.O_RDONLY | os.O_DIRECT))
        except OSError:
            pytest.skip("this file system has no O_DIRECT")

    def looking(**counts):
        if "chunks_decoded" not in counts:
            return add(**counts)
        open_files = [fd for fd in Path("/proc/self/fd").iterdir() if os.path.realpath(fd) == shard]
        flags = [fcntl.fcntl(int(fd.name), fcntl.F_GETFL) for fd in open_files]
        assert flags
        mapped = shard in Path("/proc/self/maps").read_text()
        seen.add((mapped, any(each & os.O_DIRECT for each in flags)))
        return add(**counts)

    fcntl = pytest.importorskip("fcntl")
    monkeypatch.setattr(tally, "add", looking)
    opened = xr.open_dataset(
        tmp_path, engine="xr_backend", io=io, chunks=chunks, consolidated=False
    )
    np.testing.assert_array_equal(opened.v, values)
    assert seen == {(io == "mmap", io == "direct")}
