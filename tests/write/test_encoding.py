"""CF encoding: xarray's result where that is right, and an error where it is not."""

import json

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import xr_backend as xb
from tests import cases
from tests.cases import assert_same_bits, choose
from tests.write.oracles import PACKED, assert_stored, files, weather

pytestmark = pytest.mark.filterwarnings("ignore")


def one(values):
    return xr.Dataset({"v": ("x", values)})


@pytest.mark.parametrize("seed", range(24))
def test_stored_values_and_attributes_are_xarrays(seed):
    rng = np.random.default_rng(seed)
    values = rng.uniform(10, 90, 50).astype(choose(rng, ["f4", "f8"]))
    encoding = {"dtype": choose(rng, ["i2", "u2", "i4", "f4", "f8"])}
    if mask := choose(rng, [None, "_FillValue", "missing_value"]):
        encoding[mask], values[::7] = 32000, np.nan
    for key, options in {"scale_factor": [0.01, 1 / 3], "add_offset": [-3.0, 0.1]}.items():
        if rng.random() < 0.6:
            encoding[key] = choose(rng, [float, np.float32])(choose(rng, options))
    ours, theirs = {}, {}
    xb.to_zarr(one(values).chunk(20) if seed % 2 else one(values), ours, encoding={"v": encoding})
    one(values).to_zarr(theirs, encoding={"v": encoding})
    assert_same_bits(zarr.open_group(ours)["v"][:], zarr.open_group(theirs)["v"][:])
    found, expected = (xr.load_dataset(store, engine="zarr") for store in (ours, theirs))
    xr.testing.assert_identical(found, expected)
    for key in encoding:
        assert found.v.encoding[key] == expected.v.encoding[key]


@pytest.mark.parametrize(
    ("values", "encoding", "message"),
    [
        ([280.0, 700.0], PACKED, "700.0 does not fit"),
        ([280.0, np.inf], PACKED, "inf does not fit"),
        ([280.0 - 327.68], PACKED, "does not fit"),  # it would read back as missing
        ([1.0, np.nan], {"dtype": "i2"}, "without a _FillValue"),
        ([1.0, np.nan], {"dtype": "i2", "_FillValue": np.nan}, "without a _FillValue"),
        ([1, 40000], {"dtype": "i2"}, "40000 does not fit"),
        ([-1], {"dtype": "u8"}, "-1 does not fit"),
        ([2.0**63], {"dtype": "i8"}, "does not fit"),
        (np.float32([2**31]), {"dtype": "i4"}, "does not fit"),
        ([1e300], {"dtype": "f4"}, "does not fit"),
        ([1j], {"dtype": "f8"}, "does not fit"),
        ([256.0], {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1}, "does not fit"),
        ([1.0], {"dtype": "i1", "_FillValue": -9999}, "_FillValue -9999 does not fit"),
        (pd.to_datetime(["2100"]), {"dtype": "i4", "units": "seconds since 1970-01-01"}, "not fit"),
        (pd.to_datetime(["2000", None]), {"dtype": "i4"}, "without a _FillValue"),
        ([1], {"chunk": 3}, "unexpected encoding"),
    ],
)
def test_what_would_be_altered_is_refused(tmp_path, values, encoding, message):
    with pytest.raises(xb.errors.XrBackendError, match=message) as caught:
        xb.to_zarr(one(np.array(values)), tmp_path, encoding={"v": encoding})
    assert caught.value.variable == "v"
    assert not files(tmp_path)


TIMES = pd.to_datetime(["2000-01-01 06:00", None, "2001-01-01 00:00"]).values.astype("M8[ns]")


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("values", "encoding"),
    [
        ([True, False], {}),
        ([1 + 2j, np.nan], {}),
        (["a", "héllo"], {}),
        (np.array(["a", "héllo"], object), {}),
        (np.array(["a", "héllo"], np.dtypes.StringDType()), {}),
        ([b"a", b"bc"], {}),
        (np.array([], "f4"), {}),
        (TIMES, {}),
        (TIMES, {"units": "hours since 2000-01-01"}),
        (TIMES, {"dtype": "i4", "units": "hours since 2000-01-01", "_FillValue": -1}),
        (TIMES, {"dtype": "f8", "units": "days since 2000-01-01"}),
        (TIMES - TIMES[0], {}),
        (xr.date_range("2000", periods=3, calendar="360_day").values, {}),
        ([200.0, np.nan], {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1}),
        (np.uint8([200, 3]), {"dtype": "i1", "_Unsigned": "true"}),
        ([-32768, 32767], {"dtype": "i2"}),
        ([10, 20], {"dtype": "i1", "scale_factor": 0.5, "_FillValue": -1}),
        ([1.0, np.nan], {"dtype": "i2", "_FillValue": -1, "missing_value": -2}),
    ],
)
def test_values_come_back(tmp_path, values, encoding, lazy):
    ds = one(np.array(values))
    xb.to_zarr(ds.chunk(2) if lazy else ds, tmp_path, encoding={"v": encoding})
    assert_stored(tmp_path, ds)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("encoding", [{}, {"_FillValue": None}, {"missing_value": -9}])
def test_a_hole_in_floats_reads_as_nan(tmp_path, dtype, encoding):
    xb.to_zarr(one(np.ones(3, dtype)).chunk(), tmp_path, encoding={"v": encoding}, compute=False)
    assert xr.load_dataset(tmp_path, engine="zarr").v.isnull().all()


def test_a_hole_in_packed_data_reads_as_nan(tmp_path):
    weather().to_zarr(tmp_path / "a", encoding={"t": PACKED})  # whose fill_value is 0
    xb.to_zarr(xb.open_zarr(tmp_path / "a"), tmp_path / "b")
    (tmp_path / "b/t/c/0/0/0").unlink()
    assert xr.load_dataset(tmp_path / "b", engine="zarr").t.isnull().all()


@pytest.mark.parametrize("seed", range(30))
def test_whatever_we_open_can_be_saved(tmp_path, seed):
    rng = np.random.default_rng(seed)
    cases.write_random_store(tmp_path / "a", rng, cf=True)
    chunks, raw = choose(rng, [None, {}]), rng.random() < 0.2
    v = xr.open_dataset(tmp_path / "a", engine="xr_backend", chunks=chunks, decode_cf=not raw).v
    v = cases.random_step(rng, v.sizes)(v)
    xb.to_zarr(v, tmp_path / "b")
    found = xr.load_dataset(tmp_path / "b", engine="xr_backend", decode_cf=not raw).v
    xr.testing.assert_equal(found, v.compute())


@pytest.mark.parametrize("engine", ["xr_backend", "zarr"])
@pytest.mark.parametrize(
    ("change", "chunks"),
    [
        (lambda ds: ds.isel(time=slice(3, 70)), (8, 4, 6)),
        (lambda ds: ds.transpose("lon", "time", "lat"), (6, 8, 4)),
        (lambda ds: ds.isel(lat=3), (96, 24)),
        (lambda ds: ds.rename(lat="y"), (96, 16, 24)),
        (lambda ds: ds.expand_dims("member"), (1, 96, 16, 24)),
    ],
)
def test_chunks_are_kept_while_they_apply(tmp_path, engine, change, chunks):
    expected = change(cases.write_climate(tmp_path / "a", **PACKED))
    xb.to_zarr(change(xr.open_dataset(tmp_path / "a", engine=engine, chunks={})), tmp_path / "b")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "b", engine="zarr"), expected)
    stored = zarr.open_array(tmp_path / "b/t2m")
    assert (stored.chunks, stored.dtype) == (chunks, "int16")


def test_v2_becomes_sharded_v3(tmp_path):
    ds = weather().assign(name=("lat", np.array(list("abcdefghi"), object)), flag=True)
    ds.to_zarr(tmp_path / "a", zarr_format=2, encoding={"t": {"chunks": (1, 9, 10)}})
    xb.to_zarr(xb.open_zarr(tmp_path / "a"), tmp_path / "b")
    assert_stored(tmp_path / "b", ds)
    stored = zarr.open_array(tmp_path / "b/t")
    assert (stored.chunks, stored.shards) == ((1, 9, 10), (12, 9, 10))


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ({}, ["bytes", "zstd", "crc32c"]),
        ({"compressors": None}, ["bytes", "crc32c"]),
        ({"compressors": zarr.codecs.BloscCodec()}, ["bytes", "blosc", "crc32c"]),
        ({"compressors": ["crc32c", "gzip"]}, ["bytes", "crc32c", "gzip"]),
    ],
)
def test_every_chunk_has_a_checksum(tmp_path, encoding, expected):
    xb.to_zarr(weather(), tmp_path, encoding={"t": encoding})
    (sharding,) = json.loads((tmp_path / "t/zarr.json").read_text())["codecs"]
    assert [codec["name"] for codec in sharding["configuration"]["codecs"]] == expected
    assert_stored(tmp_path, weather())


def test_saving_leaves_the_dataset_as_it_was(tmp_path):
    ds = weather().assign_coords(height=2.0)
    ds.t.encoding = dict(PACKED)
    encoding = {"time": {"units": "hours since 2000-01-01"}}
    xb.to_zarr(ds, tmp_path, encoding=encoding)
    xr.testing.assert_identical(ds, weather().assign_coords(height=2.0))
    assert (ds.t.encoding, ds.time.encoding) == (PACKED, {})
    assert encoding == {"time": {"units": "hours since 2000-01-01"}}


@pytest.mark.parametrize("lazy", [False, True])
def test_an_append_is_encoded_as_the_store_is(tmp_path, lazy):
    def bounded(ds):
        ds.time.attrs["bounds"] = "edges"
        return ds.assign(edges=ds.time + xr.DataArray(np.array([0, 1], "m8[D]"), dims="side"))

    first, second = bounded(weather(5)), bounded(weather(3, "2020-02-01"))
    units = {"units": "days since 2019-01-01", "dtype": "i4"}
    xb.to_zarr(first, tmp_path, encoding={"t": PACKED, "time": units})
    second.t.encoding = {"dtype": "i1", "scale_factor": 5.0}
    second.time.encoding = {"units": "hours since 1900-01-01"}
    xb.to_zarr((second.chunk(time=2) if lazy else second).transpose(), tmp_path, append_dim="time")
    found = xr.load_dataset(tmp_path, engine="zarr")
    expected = xr.concat([first, second], "time")
    xr.testing.assert_equal(found.edges, expected.edges)
    np.testing.assert_allclose(found.t, expected.t, atol=0.00501, rtol=0)
    assert zarr.open_array(tmp_path / "time")[-1] == 398

    with pytest.raises(xb.errors.UnsupportedError, match="days since 2019"):
        xb.to_zarr(bounded(weather(3, "2021", "h")), tmp_path, append_dim="time")
    xr.testing.assert_identical(xr.load_dataset(tmp_path, engine="zarr"), found)


def test_an_append_is_not_rounded(tmp_path):
    ds = xr.Dataset({"n": ("x", [1]), "when": ("x", TIMES[:1])})
    xb.to_zarr(ds, tmp_path, encoding={"when": {"dtype": "f4", "units": "hours since 1900-01-01"}})
    for bad in [ds.assign(n=ds.n / 2), ds.assign(when=ds.when + np.timedelta64(1, "m"))]:
        with pytest.raises(xb.errors.UnsupportedError, match="does not fit"):
            xb.to_zarr(bad, tmp_path, append_dim="x")
    xb.to_zarr(ds.assign(n=ds.n * 1.0), tmp_path, append_dim="x")
    assert_stored(tmp_path, ds.isel(x=[0, 0]))


def test_bfloat16(tmp_path):
    values = np.array([1.5, np.nan], ml_dtypes.bfloat16)
    xb.to_zarr(one(values), tmp_path)
    assert xb.open_zarr(tmp_path).v.values.tobytes() == values.tobytes()


def test_an_append_must_suit_the_stored_array(tmp_path):
    xb.to_zarr(one(["ab"]), tmp_path / "text")
    xb.to_zarr(one(["c"]), tmp_path / "text", append_dim="x")
    for bad, message in [(["abc"], "does not fit"), ([1], "cannot go into")]:
        with pytest.raises(xb.errors.XrBackendError, match=message):
            xb.to_zarr(one(bad), tmp_path / "text", append_dim="x")
    assert_stored(tmp_path / "text", one(["ab", "c"]))

    xb.to_zarr(one([280.0]), tmp_path / "a", encoding={"v": PACKED})
    xb.to_zarr(one([281.0]), tmp_path / "b", encoding={"v": PACKED | {"add_offset": 0.0}})
    raw = xr.load_dataset(tmp_path / "b", engine="zarr", decode_cf=False)
    with pytest.raises(xb.errors.MetadataError, match="add_offset"):
        xb.to_zarr(raw, tmp_path / "a", append_dim="x")
    xb.to_zarr(raw, tmp_path / "b", append_dim="x")
    assert_stored(tmp_path / "b", one([281.0, 281.0]))
