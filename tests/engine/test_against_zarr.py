"""Random stores, CF attributes and selections give the bits that zarr-python gives."""

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests import cases

pytestmark = pytest.mark.filterwarnings(
    "ignore::xarray.SerializationWarning", "ignore::RuntimeWarning"
)


def check_case(path, seed, block_type=np.ndarray, **keywords):
    rng = np.random.default_rng(seed)
    cases.write_random_store(path, rng, cf=True)
    reference = xr.load_dataset(path, engine="zarr").v
    for chunks in (None, {}):
        opened = xr.open_dataset(
            path, engine="xr_backend", chunks=chunks, cache=False, **keywords
        ).v
        assert opened.attrs == reference.attrs
        for steps in (0, 1, 1, 3):
            actual, expected = opened, reference
            for _ in range(steps):
                step = cases.random_step(rng, expected.sizes)
                actual, expected = step(actual), step(expected)
            assert (actual.dims, actual.dtype) == (expected.dims, expected.dtype)
            block = actual.compute().data
            assert isinstance(block, block_type)
            cases.assert_same_bits(xb.to_host(block), expected.values)


@pytest.mark.parametrize("seed", range(150))
def test_numpy_blocks(tmp_path, seed):
    check_case(tmp_path, seed)


@pytest.mark.parametrize("seed", range(1000, 1020))
@pytest.mark.parametrize(
    "keywords", [{"io": "mmap"}, {"io": "direct"}, {"chunk_cache": "1MB"}], ids=str
)
def test_other_ways_to_read(tmp_path, seed, keywords):
    check_case(tmp_path, seed, **keywords)


@pytest.mark.parametrize("seed", range(2000, 2050))
def test_reads_that_are_cut_up_as_large_ones_are(tmp_path, seed, monkeypatch):
    sizes = {
        "read.fetch.stage._THREADED_BYTES": 0,
        "runtime.scratch._HUGE_PAGE": 64,
        "read.fetch.objects._LOCAL_BATCH_BYTES": 300,
        "read.fetch.local._FILE_TILE_BYTES": 900,
        "read.host.placing._TILE_BYTES": 700,
        "read.host.sink._TILE_BYTES": 500,
        "read.host.stacks._SLAB_BYTES": 8 * (1 + seed % 25),
    }
    for name, size in sizes.items():
        monkeypatch.setattr(f"xr_backend.{name}", size)
    check_case(tmp_path, seed)


@pytest.mark.parametrize("seed", range(100))
def test_numpy_keys(tmp_path, seed):
    rng = np.random.default_rng(seed)
    expected = np.asarray(cases.write_random_store(tmp_path, rng)[...])
    array = xb.open_array(tmp_path, "v")
    for _ in range(8):
        key = cases.random_key(rng, array.shape)
        cases.assert_same_bits(array[key], expected[key])
        assert isinstance(array[key], np.ndarray) == isinstance(expected[key], np.ndarray)
        assert array.read((*key,), order="F").flags.f_contiguous
        out = np.zeros((*expected[key].shape, 2), array.dtype)[..., 0]
        assert array.read(key, out=out) is out
        cases.assert_same_bits(out, expected[key])
