"""Random chains of operations agree with NumPy, with plain Dask's chunks and with `explain`."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests import cases
from xr_backend.graph.recipes.stored import layer_of


def random_operation(rng, sizes):
    dims = [dim for dim, size in sizes.items() if size]
    kind = cases.choose(rng, ["select"] * 5 + ["concat", "roll", "chunk", "expand", "copy"])
    if kind == "select" or not dims or len(dims) < len(sizes):
        return cases.random_step(rng, sizes)
    dim, name = cases.choose(rng, dims), f"n{rng.integers(2**32)}"
    if kind == "concat":
        first, second = (cases.random_slice(rng, sizes[dim]) for _ in "ab")
        if rng.random() < 0.3:
            return lambda x: xr.concat([x, x.isel({dim: slice(None, None, -1)})], name)
        return lambda x: xr.concat([x.isel({dim: first}), x, x.isel({dim: second})], dim)
    if kind == "roll":
        shift = int(rng.integers(-5, 6))
        return lambda x: x.roll({dim: shift})
    if kind == "chunk":
        chunks = {dim: cases.choose(rng, [-1, 2, 3, 5]) for dim in dims if rng.random() < 0.6}
        return lambda x: x.chunk(chunks) if x.chunks else x
    if kind == "expand":
        size = int(rng.integers(1, 3))
        return lambda x: x.expand_dims({name: size})
    return lambda x: pickle.loads(pickle.dumps(x.copy(deep=True)))


@pytest.mark.parametrize("seed", range(200))
def test_chain(tmp_path, seed):
    rng = np.random.default_rng(seed)
    stored = cases.write_random_store(tmp_path, rng, min_dims=1)
    stored[...] = values = cases.random_values(rng, stored.shape, stored.dtype)
    ours = xb.open_zarr(tmp_path, mask_and_scale=False).v
    with xb.counters() as whole:
        ours.compute()
    complete = whole.chunks_decoded == xb.explain(ours).chunks  # no chunk was left out as all fill
    expected = xr.DataArray(values, dims=ours.dims)
    plain = expected.copy(data=da.from_array(values, ours.chunks))
    joined = False
    for _ in range(rng.integers(1, 5)):
        operation = random_operation(rng, expected.sizes)
        if operation(expected).size > 20_000:
            continue
        ours, plain, expected = operation(ours), operation(plain), operation(expected)
        assert ours.chunks == plain.chunks
        layer = layer_of(ours.data)
        assert layer is not None or joined or not ours.size
        joined |= layer is not None and len([*layer.view.source_views()]) > 1
    with xb.counters() as counted:
        cases.assert_same_bits(ours.values, expected.values)
    if complete:
        assert counted.chunks_decoded == xb.explain(ours).chunks


@pytest.mark.parametrize("seed", range(40))
def test_a_narrow_selection_decodes_just_the_chunks_that_it_touches(tmp_path, seed):
    rng = np.random.default_rng(seed)
    cases.write_climate(tmp_path)
    numbers = np.ravel_multi_index(
        np.ix_(*(np.arange(n) // c for n, c in [(96, 8), (16, 4), (24, 6)])), (12, 4, 4)
    )
    for chunks in (None, {}):
        ours = xr.open_dataset(tmp_path, engine="xr_backend", chunks=chunks).t2m
        touched = xr.DataArray(numbers, dims=ours.dims)
        indexers = {
            dim: rng.integers(0, n, rng.integers(1, n // 2)) for dim, n in ours.sizes.items()
        }
        if seed % 2:
            indexers |= {
                dim: xr.DataArray(rng.integers(0, 16, 5), dims="p") for dim in ("lat", "lon")
            }
        with xb.counters() as counted:
            ours.isel(indexers).compute()
        assert counted.chunks_decoded == len(np.unique(touched.isel(indexers)))
        assert counted.chunks_decoded == xb.explain(ours.isel(indexers)).chunks


@pytest.mark.parametrize(
    "blocks",
    [(256,) * 9 + (2**23 - 511, 256, 256, 2**23 - 512, 256, 256, 1), (2**24 + 2,)],
    ids=["many blocks", "one block"],
)
def test_nanmean_of_more_ones_than_float32_can_count_is_one(tmp_path, blocks):
    import zarr

    zarr.create_array(tmp_path, shape=(sum(blocks), 4), chunks=(2**20, 4), dtype="f4", fill_value=1)
    ones = xb.open_array(tmp_path).to_dask().rechunk((blocks, 4))
    with dask.config.set(split_every=3, scheduler="sync"):
        mean = np.nanmean(ones, axis=0)
        assert mean.name != da.nanmean(ones, axis=0).name
        assert mean.compute().tolist() == [1] * 4
