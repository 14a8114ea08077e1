"""Random analyses give NumPy's values and Dask's chunks, and recipes never make them read more."""

import os

import dask
import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests.graph.analyses import random_analysis, write_fields
from xr_backend.graph.recipes import base

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Increasing number")

EACH = 5  # analyses for each store
STORES = int(os.environ.get("XR_BACKEND_SEEDS", "20"))


def computed(lazy):
    with xb.counters() as counted:
        result = xb.to_host(lazy.compute(scheduler="sync"))
    return result, counted.chunks_decoded


def outline(lazy):
    """Dask leaves an empty block at the end of some slices."""
    return lazy.dtype, [[size for size in sizes if size] for sizes in lazy.chunks]


@pytest.mark.parametrize("seed", range(STORES))
def test_on_the_host(tmp_path, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    fields = write_fields(tmp_path, rng)
    ours = xb.open_zarr(tmp_path)
    plain = fields.map(lambda x: x.chunk(ours[x.name].chunksizes))
    for _ in range(EACH):
        analysis = random_analysis(rng, fields)
        # A small limit keeps blocks from being joined, which would leave these stores one each.
        with dask.config.set({"array.chunk-size": rng.choice(["128MiB", "12KiB"])}):
            lazy = analysis(ours)
            result, decoded = computed(lazy)
            xr.testing.assert_allclose(result, analysis(fields), rtol=1e-9, atol=1e-9)
            assert xb.explain(lazy).chunks == decoded
            assert outline(lazy) == outline(analysis(plain))
            with monkeypatch.context() as without:
                without.setattr(base, "DEEPEST", 1)
                assert decoded <= computed(analysis(ours))[1]


@pytest.mark.parametrize("seed", range(STORES // 10))
def test_on_a_gpu(tmp_path, seed, cupy):
    rng = np.random.default_rng([1, seed])
    fields = write_fields(tmp_path, rng)
    ours = xb.open_zarr(tmp_path, prototype="cupy")
    for _ in range(EACH):
        analysis = random_analysis(rng, fields)
        lazy = analysis(ours)
        with xb.counters() as counted:
            result = lazy.compute(scheduler="sync")
        assert isinstance(result.data, cupy.ndarray)
        assert counted.downloads == 0
        xr.testing.assert_allclose(xb.to_host(result), analysis(fields), rtol=1e-9, atol=1e-9)
