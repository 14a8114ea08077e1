"""Seeded random stores, written by zarr-python, and random selections of them."""

import warnings

import numcodecs
import numpy as np
import xarray as xr
import zarr
from zarr import codecs

DTYPES = ["bool", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]


def choose(rng, options):
    return options[rng.integers(len(options))]


def random_values(rng, shape, dtype):
    """Values that repeat often enough to compress and to meet a fill value."""
    dtype = np.dtype(dtype)
    small = rng.integers(0, 6, shape)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        wide = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return np.where(rng.random(shape) < 0.3, small.astype(dtype), wide)
    wide = rng.normal(0, 100, shape)
    if dtype.kind == "c":
        wide = wide + 1j * rng.normal(0, 100, shape)
    return np.where(rng.random(shape) < 0.3, small, wide).astype(dtype)


def random_cf_attributes(rng, dtype):
    attrs = {}
    if np.dtype(dtype).kind not in "iuf":
        return attrs
    if rng.random() < 0.5:
        attrs["scale_factor"] = choose(rng, [0.01, 1 / 3, 2.0, -1.7e-3])
    if rng.random() < 0.5:
        attrs["add_offset"] = choose(rng, [270.15, -3, 0.1])
    if rng.random() < 0.5:
        attrs["_FillValue"] = 1
    if rng.random() < 0.3:
        attrs["missing_value"] = choose(rng, [2, 3.0, 2.5, [2, 4], 1e20])
    if np.dtype(dtype).kind == "i" and rng.random() < 0.3:
        attrs["_Unsigned"] = "true"
    return attrs


def random_layout(rng, shape, zarr_format):
    """Keywords for zarr-python's create_array."""
    chunks = tuple(int(rng.integers(1, max(2, n // 2 + 2))) for n in shape)
    if zarr_format == 2:
        compressors = [None, numcodecs.Zstd(), numcodecs.Blosc("lz4"), numcodecs.GZip(1)]
        return {
            "chunks": chunks,
            "compressors": choose(rng, compressors),
            "order": choose(rng, "CF"),
        }
    compressors = [
        codecs.ZstdCodec(checksum=bool(rng.integers(2))),
        codecs.BloscCodec(cname=choose(rng, ["lz4", "zstd"])),
        codecs.GzipCodec(level=1),
        codecs.Crc32cCodec(),
    ]
    layout = {
        "chunks": chunks,
        "compressors": [
            compressors[n] for n in rng.permutation(4)[: choose(rng, [0, 1, 1, 1, 2, 4])]
        ],
        "serializer": codecs.BytesCodec(endian=choose(rng, ["little", "little", "big"])),
    }
    if shape and rng.random() < 0.3:
        layout["filters"] = [codecs.TransposeCodec(order=rng.permutation(len(shape)).tolist())]
    if shape and rng.random() < 0.7:
        layout["shards"] = {
            "shape": tuple(size * int(rng.integers(1, 4)) for size in chunks),
            "index_location": choose(rng, ["start", "end"]),
        }
    return layout


def write_random_store(path, rng, *, cf=False, min_dims=0):
    """A group with one array, "v", of which a part may never have been written. Returns it."""
    ndim = int(rng.integers(min_dims, 5))
    shape = tuple(int(n) for n in rng.integers(1, [40, 40, 20, 12, 7][ndim], ndim))
    dtype, zarr_format = choose(rng, DTYPES), choose(rng, [2, 3, 3, 3])
    dims = [f"d{axis}" for axis in range(ndim)]
    attrs = random_cf_attributes(rng, dtype) if cf else {}
    if zarr_format == 2:
        attrs = {name: value for name, value in attrs.items() if name != "_FillValue"}
        attrs["_ARRAY_DIMENSIONS"] = dims
    elif "_FillValue" in attrs and np.dtype(dtype).kind == "f":
        attrs["_FillValue"] = "AAAAAAAA8D8="  # 1.0, as xarray writes it
    group = zarr.create_group(path, zarr_format=zarr_format)
    array = group.create_array(
        "v",
        shape=shape,
        dtype=dtype,
        fill_value=np.array(rng.integers(0, 4)).astype(dtype)[()],
        attributes=attrs,
        dimension_names=dims if zarr_format == 3 else None,
        **random_layout(rng, shape, zarr_format),
    )
    written = tuple(slice(int(rng.integers(n)) if rng.random() < 0.2 else 0, n) for n in shape)
    array[written] = random_values(rng, shape, dtype)[written]
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(path)
    return array


def random_slice(rng, length):
    start, stop = (choose(rng, [None, int(rng.integers(-length - 1, length + 2))]) for _ in "ab")
    wanted = slice(start, stop, choose(rng, [None, None, None, 2, 3, 7, -1, -2]))
    return wanted if range(length)[wanted] or rng.random() < 0.1 else slice(None)


def random_index(rng, length):
    """An integer, slice, list or mask for one axis."""
    kind = choose(rng, ["all", "int", "slice", "slice", "list", "mask"]) if length else "all"
    if kind == "int":
        return int(rng.integers(-length, length))
    if kind == "list":
        return rng.integers(-length, length, rng.integers(1, length + 3))
    if kind == "mask":
        return rng.random(length) < choose(rng, [0.3, 0.9])
    return random_slice(rng, length) if kind == "slice" else slice(None)


def random_key(rng, shape):
    """A key by NumPy's rules."""
    points = choose(rng, [None, None, (5,), (2, 3)])
    key = []
    for length in shape:
        if points and rng.random() < 0.5:
            key.append(rng.integers(-length, length, choose(rng, [points, points[-1:]])))
        else:
            key.append(choose(rng, [int(rng.integers(length)), random_slice(rng, length)]))
    if rng.random() < 0.2:
        key.insert(rng.integers(len(key) + 1), choose(rng, [None, ...]))
    return tuple(key)


def random_step(rng, sizes):
    """An outer or pointwise selection, or a transpose, of a DataArray with these sizes."""
    dims = list(sizes)
    kind = choose(rng, ["outer", "outer", "outer", "points", "transpose"])
    if kind == "transpose" or not all(sizes.values()):
        order = [dims[n] for n in rng.permutation(len(dims))]
        return lambda array: array.transpose(*order)
    some = [dim for dim in dims if rng.random() < 0.6]
    if kind == "outer":
        indexers = {dim: random_index(rng, sizes[dim]) for dim in some}
    else:
        new = {
            f"p{rng.integers(2**32)}": int(rng.integers(1, 6))
            for _ in range(choose(rng, [1, 1, 2]))
        }
        indexers = {}
        for dim in some:
            over = choose(rng, [list(new), list(new)[:1]])
            positions = rng.integers(0, sizes[dim], [new[name] for name in over])
            indexers[dim] = xr.DataArray(positions, dims=over)
    return lambda array: array.isel(indexers)


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype.newbyteorder("="))
    if actual.dtype == object:  # masked booleans
        actual, expected = actual.astype(float), expected.astype(float)
    np.testing.assert_array_equal(actual, expected)
    assert actual.tobytes() == expected.astype(actual.dtype).tobytes()


def write_climate(
    path, *, days=96, calendar="standard", chunks=(8, 4, 6), shards=(32, 8, 12), **encoding
):
    """A small daily field "t2m" on 16 x 24 cells. Returns it as `engine="zarr"` reads it."""
    values = np.random.default_rng(0).normal(280, 10, (days, 16, 24)).astype("f4")
    coords = {
        "time": xr.date_range("2020-01-01", periods=days, calendar=calendar),
        "lat": np.linspace(-75, 75, 16),
        "lon": np.arange(24) * 15.0,
    }
    dataset = xr.Dataset({"t2m": (("time", "lat", "lon"), values, {"units": "K"})}, coords)
    with warnings.catch_warnings(action="ignore"):
        dataset.to_zarr(
            path, mode="w", encoding={"t2m": {"chunks": chunks, "shards": shards, **encoding}}
        )
    return xr.load_dataset(path, engine="zarr")
