"""Seeded random analyses, as xarray users write them, and the small store that they start from."""

import warnings

import numpy as np
import xarray as xr

from tests import cases
from tests.cases import choose

DIMS = ("time", "lat", "lon")


def write_fields(path, rng):
    """Floats "u" with a few NaN, and packed "v" under a mask, each in a layout of its own."""
    shape = tuple(rng.integers([17, 6, 6], [30, 13, 17]).tolist())
    u, v = rng.normal(0, 1, (2, *shape))
    u[rng.random(shape) < choose(rng, [0, 0.02])] = np.nan
    v[:, rng.random(shape[1:]) < 0.2] = np.nan
    encoding = {"u": {}, "v": {"dtype": "i2", "scale_factor": 1.23e-3, "_FillValue": -9999}}
    layout = None
    for each in encoding.values():
        if layout is None or rng.random() < 0.3:
            chunks = tuple(rng.integers(2, 5, 3).tolist())
            shards = tuple((rng.integers(1, 5, 3) * chunks).tolist())
            layout = {"chunks": chunks, "shards": shards if rng.random() < 0.85 else None}
        each |= layout
    with warnings.catch_warnings(action="ignore"):
        fields = xr.Dataset({"u": (DIMS, u), "v": (DIMS, v)})
        fields.to_zarr(path, encoding=encoding, write_empty_chunks=True)
    return xr.load_dataset(path, engine="zarr")


def arithmetic(rng, sizes):
    dim = choose(rng, list(sizes))
    host = xr.DataArray(rng.normal(size=sizes[dim]), dims=dim)
    return choose(
        rng,
        [
            lambda x: 2.5 * x - 1,
            lambda x: np.hypot(x, host),
            lambda x: host - abs(x),
            lambda x: x.where(x > -0.377),
            lambda x: x.where(host > 0, 7.0),
            lambda x: x.fillna(host).clip(-1.01, 1.51),
            lambda x: (x < 0.413).astype(float) + x,
            lambda x: xr.where(x.notnull(), -x, 0.5),
        ],
    )


def reduction(rng, sizes):
    dims = [dim for dim in sizes if rng.random() < 0.35] or [choose(rng, list(sizes))]
    name, skipna = choose(rng, ["sum", "mean", "min", "max", "var"]), choose(rng, [None, False])
    weights = xr.DataArray(rng.random(sizes[dims[0]]), dims=dims[0])
    return choose(
        rng,
        [
            lambda x: getattr(x, name)(dims, skipna=skipna),
            lambda x: x - getattr(x, name)(dims, skipna=skipna),
            lambda x: x.mean(dims, keepdims=True),
            lambda x: x.count(dims) * 1.0,
            lambda x: (x >= 0.219).sum(dims) * 1.0,
            lambda x: (x > 0.219).any(dims) * 1.0,
            lambda x: x.weighted(weights).mean(dims),
            lambda x: xr.dot(x.fillna(1), weights, x.T.fillna(2), dim=dims[1:]),
        ],
    )


def along_one(rng, sizes):
    dim = choose(rng, list(sizes))
    length = sizes[dim]
    first, second = (cases.random_slice(rng, length) for _ in "ab")
    window, at = int(rng.integers(1, min(length, 4) + 1)), int(rng.integers(length))
    new = f"n{rng.integers(2**32)}"
    labels = xr.DataArray(rng.permutation(length) % 3, dims=dim, name=new)

    def grouped(x):
        with xr.set_options(use_flox=bool(at % 2)):
            return x.groupby(labels).mean(dim).drop_vars(new).transpose(..., new)

    return choose(
        rng,
        [
            lambda x: x.diff(dim),
            lambda x: x - x.isel({dim: at}),
            lambda x: x.rolling({dim: window}, center=bool(at % 2), min_periods=1).mean(),
            lambda x: x.shift({dim: (window - 2) * (length > 2)}),
            lambda x: x.roll({dim: at}),
            lambda x: x.cumsum(dim),
            lambda x: xr.concat([x.isel({dim: first}) + 1, x, x.isel({dim: second})], dim),
            lambda x: xr.concat([x, x * x], new),
            lambda x: x.expand_dims({new: 2}),
            lambda x: x.chunk({dim: 1 + at}) if x.chunks else x,
            grouped,
        ],
    )


def assignment(rng, sizes):
    key = {choose(rng, list(sizes)): slice(None, None, 2)}

    def assigned(x):
        y = x * 1
        before = y + 1
        y[key] = 0.25
        return y * before

    def added(x):
        y = x.copy() * 1
        y += x
        return y

    return choose(rng, [assigned, added])


def random_analysis(rng, fields):
    """Steps that lead from the dataset to a result, none of whose arrays is empty or large."""
    start = choose(rng, [lambda ds: ds.u, lambda ds: ds.v, lambda ds: ds.u * ds.v])
    steps, x = [start], start(fields)
    kinds = [arithmetic, arithmetic, reduction, along_one, along_one, cases.random_step]
    for kind in [
        *rng.choice([*kinds * 2, assignment], rng.integers(1, 5)),
        *[cases.random_step] * 2,
    ]:
        if x.ndim and 0 < (y := (step := kind(rng, dict(x.sizes)))(x)).size < 20_000:
            steps, x = [*steps, step], y

    def analysis(value):
        for step in steps:
            value = step(value)
        return value

    return analysis
