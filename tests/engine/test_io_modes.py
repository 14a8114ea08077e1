"""Each I/O mode on files of many disk blocks, whose chunks and ends lie anywhere in a block."""

import numpy as np
import pytest
import xarray as xr
import zarr

from tests import cases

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
