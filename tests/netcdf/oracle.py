"""What `engine="netcdf4"` gives, down to the types of attributes and the encoding."""

import warnings

import numpy as np
import xarray as xr


def typed(value):
    """A form that is equal only for the same types and bits."""
    if isinstance(value, dict):
        return {key: typed(each) for key, each in value.items()}
    if isinstance(value, np.dtype):
        return value.descr, dict(value.metadata or {})
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, repr(value.tolist())
    return type(value), value


def assert_same(found, expected):
    assert list(found.variables) == list(expected.variables)
    assert list(found.coords) == list(expected.coords)
    assert list(typed(found.attrs).items()) == list(typed(expected.attrs).items())
    for name, want in expected.variables.items():
        got = found.variables[name]
        if want.dtype.kind == "U" and not want.ndim:  # Dask gives it the length of its text
            got, want = (
                got.copy(data=got.values.astype("U99")),
                want.copy(data=want.values.astype("U99")),
            )
        assert (got.dims, got.dtype) == (want.dims, want.dtype), name
        assert list(typed(got.attrs).items()) == list(typed(want.attrs).items()), name
        assert typed(got.encoding) == typed(want.encoding), name
        np.testing.assert_array_equal(got.values, want.values, name, strict=True)


def selection(dataset, rng):
    """Of each dimension a slice, a position or a list."""

    def along(n):
        steps = slice(int(rng.integers(n)), None, int(rng.choice([1, 2, -1, -3])))
        return [steps, steps, int(rng.integers(n)), rng.integers(0, n, 3)][rng.integers(4)]

    return {dim: along(n) for dim, n in dataset.sizes.items() if n}


def assert_reads_as_netcdf4(path, seed=0, **options):
    """Every group: whole and in part, with and without Dask."""
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore"):
        groups = xr.open_groups(path, engine="netcdf4", chunks={}, **options)
        blocks = {name: each.copy() for name, each in groups.items()}
        expected = {name: each.compute(scheduler="sync") for name, each in groups.items()}
        for each in groups.values():
            each.close()
        for chunks in ({}, None):
            found = xr.open_groups(path, engine="xr_backend", chunks=chunks, **options)
            assert list(found) == list(expected)
            for name, got in found.items():
                want, part = expected[name], selection(got, rng)
                assert got.encoding["unlimited_dims"] == want.encoding["unlimited_dims"]
                if chunks is not None:
                    for key, variable in got.variables.items():
                        assert variable.chunks == blocks[name].variables[key].chunks
                assert_same(got.isel(part).compute(), want.isel(part))
                assert_same(got.compute(), want)
