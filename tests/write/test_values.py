"""No real value comes back missing, rounded or shifted. xarray and zarr-python are the judges."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import xr_backend as xb
from tests.cases import assert_same_bits, choose

pytestmark = pytest.mark.filterwarnings("ignore")
Refusal = xb.errors.XrBackendError


def one(values, dtype=None, encoding=None, **attrs):
    return xr.Dataset({"v": xr.Variable("x", np.array(values, dtype), attrs, encoding)})


def saved(ds, **encoding):
    store = {}
    xb.to_zarr(ds, store, encoding={"v": encoding} if encoding else None)
    return store


def foreign(values, dtype, attrs, zarr_format=3, **options):
    """As another program writes it."""
    store = {}
    if zarr_format == 3:
        options["dimension_names"] = ["x"]
    else:
        attrs = attrs | {"_ARRAY_DIMENSIONS": ["x"]}
    group = zarr.open_group(store, zarr_format=zarr_format)
    group.create_array("v", data=np.array(values, dtype), attributes=attrs, **options)
    return store


def read(store, **options):
    return xr.load_dataset(store, engine="zarr", consolidated=False, **options)


def append(ds, store):
    xb.to_zarr(ds, store, append_dim="x")


def listed(store):
    """Both engines' values, with None for a gap."""
    theirs = read(store)
    xr.testing.assert_identical(xr.load_dataset(store, engine="xr_backend"), theirs)
    return [None if pd.isnull(value) else value for value in theirs.v.values.tolist()]


@pytest.mark.parametrize(
    ("value", "encoding"),
    [
        (0.0, {"_FillValue": 0.0}),
        (-0.0, {"_FillValue": 0.0}),
        (0.0, {"dtype": "i2", "_FillValue": 0}),
        (-9.0, {"missing_value": [-8.0, -9.0]}),
        (-9.0, {"dtype": "i2", "_FillValue": -1, "missing_value": -9}),
        (-9999.00001, {"dtype": "f4", "_FillValue": -9999.0}),
        (1e20, {"dtype": "f4", "missing_value": 1e20}),
        (255.0, {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1}),
        (-1.0, {"dtype": "u1", "_Unsigned": "false", "_FillValue": -1}),
        (-4.5, {"dtype": "f4", "scale_factor": 0.5, "_FillValue": -9.0}),
        (2j, {"_FillValue": 2j}),
        ("?", {"_FillValue": "?"}),
    ],
)
def test_no_real_value_is_stored_as_a_mark(value, encoding):
    with pytest.raises(Refusal, match="marks a gap"):
        saved(one([value]), **encoding)
    other = "a" if isinstance(value, str) else type(value)(7)
    store = saved(one([other, np.nan], object), **encoding)
    with pytest.raises(Refusal, match="marks a gap"):
        append(one([value]).chunk(), store)
    assert listed(store) == [other, None]


def test_integers_mean_missing_by_a_mark_that_the_user_gives_them():
    store = saved(one([1, 255], "u1"), _FillValue=255)
    append(one([255], "u1", {"_FillValue": 255}), store)
    append(one([255], "u1", _FillValue=255), store)
    with pytest.raises(Refusal, match="marks a gap"):
        append(one([255], "u1"), store)
    assert listed(store) == [1, None, None, None]

    ds = read(store)
    ds.v.values = ds.v.fillna(255).values.astype("u1")
    with pytest.raises(Refusal, match="marks a gap"):
        saved(ds)


@pytest.mark.parametrize("dtype", ["i2", "f4", "?", "U2", "S2"])
@pytest.mark.parametrize("decode", [False, True])
def test_zarr_v2_with_a_fill_value_of_zero(dtype, decode):
    zero = np.zeros((), dtype)[()]
    source = foreign([zero, np.ones((), dtype)[()]], dtype, {}, 2, fill_value=zero)
    store = saved(read(source, decode_cf=decode))
    assert_array_equal(read(store).v.isnull(), [True, False])
    assert_array_equal(zarr.open_group(store)["v"][:], zarr.open_group(source)["v"][:])


def test_raw_values_are_copied_bit_for_bit():
    raw = one([1, -9, -8, np.nan], "f4", _FillValue=-9.0, missing_value=-8.0, scale_factor=2.0)
    store = saved(raw)
    append(raw, store)
    assert_same_bits(zarr.open_group(store)["v"][:], np.tile(raw.v.values, 2))


def test_raw_marks_survive_another_type():
    store = saved(one([1.0, 1e20], missing_value=1e20))
    append(one([1e20], "f4", missing_value=1e20), store)
    assert listed(store) == [1, None, None]
    store = saved(one([1.0, -9.0], _FillValue=-9.0), dtype="i2", scale_factor=0.5)
    assert listed(store) == [1, None]
    store = saved(one([-56], "i2", _Unsigned="true"))
    with pytest.raises(Refusal, match="_Unsigned"):
        append(one([-56], "i1", _Unsigned="true"), store)


@pytest.mark.parametrize("lacking", ["values", "store"])
@pytest.mark.parametrize(
    "extra", [{"add_offset": 2.0}, {"scale_factor": 2.0}, {"_Unsigned": "true"}, {"_FillValue": 9}]
)
def test_raw_values_agree_with_the_store_both_ways(lacking, extra):
    less, more = (one([1], "i2", missing_value=-1, **attrs) for attrs in ({}, extra))
    first, second = (more, less) if lacking == "values" else (less, more)
    store = saved(first)
    with pytest.raises(Refusal, match=f"{next(iter(extra))}.*decode_cf"):
        append(second, store)
    append(first, store)


def test_raw_values_may_spell_the_same_packing_otherwise():
    store = saved(one([1], "i2", _FillValue=-1, scale_factor=2.0, add_offset=0.0))
    append(one([2, -1], "i2", missing_value=-1, scale_factor=np.float32(2)), store)
    assert listed(store) == [2, 4, None]


@pytest.mark.parametrize("fraction", [0.25, 1e-9])
def test_only_a_named_integer_type_rounds(fraction):
    source = foreign([1], "i2", {})
    ds = read(source)
    ds.v.values = np.array([fraction])
    with pytest.raises(Refusal, match=r"does not fit.*round\(\)"):
        saved(ds)
    with pytest.raises(Refusal, match="does not fit"):
        append(ds, source)
    assert listed(saved(ds, dtype="i2")) == [0]


def test_a_float_type_rounds_fractions_but_not_whole_numbers():
    store = saved(one([0.1], None, {"dtype": "f4"}))
    append(one([2**24]), store)
    with pytest.raises(Refusal, match="16777217 does not fit"):
        append(one([2**24 + 1]), store)
    assert listed(store) == [np.float32(0.1), 2**24]


@pytest.mark.parametrize(
    ("values", "encoding"),
    [
        ([10, 20], {"dtype": "i2", "scale_factor": 10}),
        ([10.0, np.nan], {"dtype": "i2", "scale_factor": 10, "_FillValue": -1}),
        ([5.0], {"scale_factor": 10, "_FillValue": None}),
        (np.array([4], ml_dtypes.bfloat16), {"dtype": "i2", "scale_factor": 2.0}),
        (np.float16([1001]), {"dtype": "i4", "scale_factor": 2**-7, "_FillValue": -1}),
        ([np.nan, 1], {"dtype": "f4", "missing_value": -99999999}),
        (np.array([1, 2.5], object), {}),
        (np.array([b"a\0", b"b"], object), {}),
    ],
)
def test_unusual_values_come_back(values, encoding):
    expected = [None if each != each else each for each in np.array(values).tolist()]
    assert listed(saved(one(values), **encoding)) == expected


@pytest.mark.parametrize(
    ("values", "encoding"),
    [
        ([5.0], {"dtype": "i2", "scale_factor": 0.0, "add_offset": 5.0, "_FillValue": -1}),
        ([1e308], {"scale_factor": 0.01}),
        ([1e300j], {"dtype": "c8"}),
        ([2 + 4j], {"scale_factor": 2.0}),
        ([1e6], {"dtype": ml_dtypes.float8_e4m3fn}),
        ([9], {"dtype": ml_dtypes.int4}),
        ([200], {"dtype": "i1", "_Unsigned": True}),
        ([np.nan], {"dtype": "i1", "_Unsigned": "true", "missing_value": -1}),
        (np.array(["a", 1], object), {}),
        (np.array([2**60 + 1, None], object), {}),
    ],
)
def test_unusual_values_are_refused(values, encoding):
    with pytest.raises(Refusal):
        saved(one(values), **encoding)


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_single_characters_keep_their_dimensions(shape):
    ds = xr.Dataset({"v": (("y", "x")[-len(shape) :], np.full(shape, b"a"))})
    store = saved(ds)
    append(ds, store)
    xr.testing.assert_equal(read(store), xr.concat([ds, ds], "x"))


def test_undecoded_characters_are_still_joined():
    source = {}
    characters = np.array([[b"a", b"b"]])
    zarr.open_group(source).create_array("v", data=characters, dimension_names=["x", "length"])
    assert listed(saved(read(source, decode_cf=False))) == [b"ab"]


@pytest.mark.parametrize("kind", ["U", "S"])
@pytest.mark.parametrize("raw", [False, True])
def test_gaps_in_text(kind, raw):
    real, mark = np.array(["a", "none"], kind).tolist()
    given = {"_FillValue": mark}
    ds = one([real, mark], **given) if raw else one([real, np.nan], object, given)
    store = saved(ds)
    append(ds, store)
    append(read(store).isel(x=[0, 1]), store)
    append(one([None], object), store)
    first = listed(store)[0]
    assert first in ("a", real)  # an old xarray can mask bytes only as strings
    assert listed(store) == listed(saved(read(store))) == [first, None] * 3 + [None]


def test_an_enum_keeps_its_names():
    dtype = np.dtype("u1", metadata={"enum": {"high cloud": 2, "clear": 0}})
    expected = {"flag_values": [0, 2], "flag_meanings": "clear high_cloud"}
    assert read(saved(one([2], dtype))).v.attrs == expected
    assert read(saved(one([2.0], None, {"dtype": dtype}))).v.attrs == expected
    assert read(saved(one([2], dtype, flag_meanings="own"))).v.attrs == {"flag_meanings": "own"}


@pytest.mark.parametrize("seed", range(30))
def test_numbers_come_back_or_are_refused(seed):
    rng = np.random.default_rng(seed)
    types = ["i1", "u1", "i2", "u2", "i4", "i8", "f2", "f4", "f8"]
    dtype = np.dtype(choose(rng, types))
    encoding = {"dtype": dtype}
    for key, options in {
        "_FillValue": [0, 100, -1, np.nan, None],
        "missing_value": [0, 7, [7, 100], -1, 0.1],
        "scale_factor": [0.5, 2, np.float32(0.25)],
        "add_offset": [-3.0, 10],
        "_Unsigned": ["true", "false"],
    }.items():
        if rng.random() < 0.35:
            encoding[key] = choose(rng, options)
    scaled = "scale_factor" in encoding or "add_offset" in encoding
    step = encoding.get("scale_factor", 1) if scaled and dtype.kind != "f" else 0
    precision = 2 * np.finfo(dtype if dtype.kind == "f" else "f8").eps
    pool = [0, 1, -1, 7, 10, 14, 50, 100, 200, 255, 0.1, 3.5, 1e-3, 70000, np.nan, np.inf]
    store, expected = {}, []
    for _ in range(8):
        values = np.array([choose(rng, pool) for _ in range(2)]).astype(choose(rng, ["f4", "f8"]))
        if expected and np.isfinite(values).all() and rng.random() < 0.4:
            values = values.astype(choose(rng, [*types, "?"]))
        ds = one(values, None, None if expected else encoding)
        ds = ds.chunk(1) if rng.random() < 0.2 else ds
        try:
            xb.to_zarr(ds, store, **({"append_dim": "x"} if expected else {"mode": "w"}))
        except Refusal:
            continue
        expected += values.tolist()
    if expected:
        precision = max(precision, 2**-22) if scaled else precision  # float32 is scaled as such
        slack = step * 0.5001 + (10 * precision if scaled else 0)
        found = read(store).v.values.astype("f8")
        np.testing.assert_allclose(found, expected, rtol=precision, atol=slack, err_msg=encoding)
