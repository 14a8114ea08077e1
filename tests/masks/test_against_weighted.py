"""Random stores, selections, masks and frames give what `weighted` and `dot` give on NumPy."""

import itertools

import dask
import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests import cases
from tests.device import DECOMPRESS
from tests.masks.oracle import assert_agrees
from xr_backend.masks import footprint, reduce
from xr_backend.reduce import plain

pytestmark = pytest.mark.filterwarnings(
    "ignore::xarray.SerializationWarning", "ignore:.*on the host:RuntimeWarning"
)


def random_masks(rng, sizes):
    dims = [dim for dim in sizes if rng.random() < 0.6] or [cases.choose(rng, list(sizes))]
    regions = cases.choose(rng, [{}, {"region": 3}, {"region": 7}, {"basin": 2, "depth": 2}])
    shape = (*regions.values(), *(sizes[dim] for dim in dims))
    inside = np.zeros(shape, bool)
    for region in np.ndindex(*regions.values()):
        box = [cases.random_slice(rng, sizes[dim]) for dim in dims] if rng.random() < 0.5 else []
        part = inside[(*region, *box)]
        part[...] = rng.random(part.shape) < cases.choose(rng, [0, 0.05, 0.5, 1, 1])
    weights = cases.choose(
        rng, [True, np.int8(3), rng.random(shape, "f4"), rng.normal(2, 1, shape)]
    )
    masks = xr.DataArray(inside * weights, dims=(*regions, *dims))
    return masks.transpose(*rng.permutation(masks.dims).tolist())


def random_roi(rng, sizes):
    if rng.random() < 0.5:
        return None
    dims = [dim for dim in rng.permutation(list(sizes)).tolist() if rng.random() < 0.7]
    wanted = rng.random([sizes[dim] for dim in dims]) < cases.choose(rng, [0.1, 0.7])
    return xr.DataArray(wanted, dims=dims)


def random_join(rng, sizes):
    dim = cases.choose(rng, [*sizes, f"new{rng.integers(2**32)}"])
    parts = [{dim: cases.random_slice(rng, sizes[dim])} if dim in sizes else {} for _ in "ab"]
    return lambda array: xr.concat([array.isel(part) for part in parts], dim)


def write_real_store(path, rng):
    """A random store of real numbers. Floats get some NaN, and now and then infinities."""
    for attempt in itertools.count():
        array = cases.write_random_store(path / str(attempt), rng, cf=True, min_dims=1)
        masked_booleans = array.dtype == bool and array.metadata.zarr_format == 2  # are objects
        if array.dtype.kind != "c" and not masked_booleans:
            break
    if array.dtype.kind == "f":
        for value in (np.nan, np.nan, np.nan, np.inf, -np.inf)[: rng.integers(6)]:
            array[tuple(int(rng.integers(n)) for n in array.shape)] = value
    return path / str(attempt)


def check_case(path, seed, monkeypatch, block_type=np.ndarray, **keywords):
    rng = np.random.default_rng(seed)
    # Small limits give these small arrays the many tiles, pieces and strips of large ones.
    monkeypatch.setattr(reduce, "_TILE_ITEMS", cases.choose(rng, [40, 300, 2**18]))
    monkeypatch.setattr(plain, "_PIECE_ITEMS", cases.choose(rng, [30, 2**18]))
    monkeypatch.setattr(footprint, "_SPARSE", cases.choose(rng, [2, 12]))
    path = write_real_store(path, rng)
    keywords |= cases.choose(rng, [{}, {}, {"missing_chunks": "nan"}, {"unpack_dtype": "float32"}])
    engine = "xr_backend" if keywords.keys() & {"missing_chunks", "unpack_dtype"} else "zarr"
    same = {name: keywords[name] for name in keywords.keys() & {"missing_chunks", "unpack_dtype"}}
    reference = xr.load_dataset(path, engine=engine, **same).v
    for chunks in (None, {}, {}):
        actual = xr.open_dataset(path, engine="xr_backend", chunks=chunks, **keywords).v
        expected = reference
        for _ in range(cases.choose(rng, [0, 1, 1, 2, 3])):
            joins = chunks is not None and expected.size and rng.random() < 0.3
            step = (random_join if joins else cases.random_step)(rng, expected.sizes)
            if step(expected).ndim:
                actual, expected = step(actual), step(expected)
        masks = random_masks(rng, expected.sizes)
        roi = random_roi(rng, {d: n for d, n in expected.sizes.items() if d not in masks.dims})
        how = cases.choose(rng, ["sum", "mean", "min", "max"])
        with dask.config.set({"array.chunk-size": cases.choose(rng, ["2kB", "128MB"])}):
            result = xb.apply_masks(actual, masks, roi=roi, how=how)
        assert isinstance(result.data._meta, block_type)
        computed = result.compute(scheduler="synchronous")
        assert isinstance(computed.data, block_type) or not result.ndim
        assert_agrees(computed, expected, masks, roi, how)


@pytest.mark.parametrize("seed", range(36))
def test_numpy_blocks(tmp_path, seed, monkeypatch):
    check_case(tmp_path, seed, monkeypatch)


@pytest.mark.parametrize("where", DECOMPRESS)
@pytest.mark.parametrize("seed", range(1000, 1006))
def test_cupy_blocks(tmp_path, seed, where, monkeypatch, cupy):
    check_case(tmp_path, seed, monkeypatch, cupy.ndarray, prototype="cupy", decompress=where)


@pytest.mark.parametrize("seed", range(2000, 2002))
@pytest.mark.parametrize(
    "keywords", [{"io": "mmap"}, {"io": "direct"}, {"chunk_cache": "1MB"}], ids=str
)
def test_other_ways_to_read(tmp_path, seed, monkeypatch, keywords):
    check_case(tmp_path, seed, monkeypatch, **keywords)


@pytest.mark.parametrize("seed", range(12))
def test_any_array_agrees_with_dot(seed):
    rng = np.random.default_rng(seed)
    data = xr.DataArray(rng.normal(size=rng.integers(1, 12, rng.integers(1, 5))))
    masks = random_masks(rng, data.sizes)
    expected = xr.dot(data, masks.astype("f8"))
    for array in (data, data.chunk(int(rng.integers(3, 6)))):
        actual = xb.apply_masks(array, masks)
        assert actual.chunks is not None
        xr.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)
