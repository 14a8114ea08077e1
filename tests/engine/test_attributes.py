"""Masking and packing, as careless writers spell them, against xarray on clean attributes."""

import numpy as np
import pytest
import xarray as xr
import zarr

import xr_backend as xb
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
NAN = float("nan")
VALUES = np.array([1.5, -99, 100, -88])


def write(path, attrs, dtype="i2", zarr_format=3, values=VALUES):
    group = zarr.create_group(path, zarr_format=zarr_format)
    if zarr_format == 2:
        how = {"attributes": attrs | {"_ARRAY_DIMENSIONS": ["x"]}, "fill_value": None}
    else:
        how = {"attributes": attrs, "dimension_names": ["x"]}
    group.create_array("rain", data=values.astype(dtype), **how)
    return path


def rain(path, **keywords):
    return xr.open_dataset(path, engine="xr_backend", consolidated=False, **keywords).rain


def spellings(name, clean, *odd, **others):
    meant = others if clean is None else others | {name: clean}
    return [pytest.param(others | {name: each}, meant, id=f"{name}={each!r}") for each in odd]


SPELLINGS = [
    *spellings("scale_factor", 0.01, "0.01", " 1e-2 ", "0.01f", [0.01], ["0.01"], "[0.01]"),
    *spellings("scale_factor", 2.0, 2, "2", missing_value=-99),
    *spellings("scale_factor", None, None, "", []),
    *spellings("add_offset", 273.15, "273.15", [273.15], scale_factor=0.5),
    *spellings("add_offset", None, None, scale_factor=0.5),
    *spellings("_FillValue", -99, "-99", [-99], ["-99"], "-99.f"),
    *spellings("_FillValue", None, None, ""),
    *spellings("missing_value", -99, "-99", "-99.0", ["-99"]),
    *spellings("missing_value", [-99, -88], "-99, -88", "-99 -88", ["-99", -88]),
    *spellings("missing_value", NAN, "NaN", "nan", "NaNf"),
    *spellings("missing_value", None, None, [None]),
    *spellings("valid_range", [0, 50], "0 50", "0,50", ["0", "50"]),
    *spellings("valid_min", 0.5, "0.5", [0.5]),
    *spellings("_Unsigned", "true", True, "True", ["true"]),
]


@pytest.mark.parametrize(("odd", "clean"), SPELLINGS)
def test_a_plain_meaning_gives_what_a_clean_store_does(tmp_path, odd, clean):
    for dtype, zarr_format in ("i2", 2), ("i2", 3), ("f4", 3):
        expected = xr.decode_cf(xr.Dataset({"rain": ("x", VALUES.astype(dtype), clean)})).rain
        found = rain(write(tmp_path / f"{dtype}-{zarr_format}", odd, dtype, zarr_format))
        cases.assert_same_bits(found, expected)
        assert found.attrs == expected.attrs


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_nan_as_a_fill_value_masks_no_number(tmp_path, dtype, zarr_format):
    found = rain(write(tmp_path, {"_FillValue": "NaN"}, dtype, zarr_format))
    cases.assert_same_bits(found, VALUES.astype(dtype))


def test_a_whole_scale_factor_keeps_fractions(tmp_path):
    np.testing.assert_array_equal(rain(write(tmp_path, {"scale_factor": 1}, "f4")), VALUES)


def test_a_large_mark_in_text_is_exact(tmp_path):
    values = np.array([2**62 + 1, 7])
    path = write(tmp_path, {"missing_value": str(values[0])}, "i8", values=values)
    assert rain(path, mask_and_scale=False).missing_value == 2**62 + 1


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("scale_factor", "0,01"),
        ("scale_factor", [0.1, 0.2]),
        ("scale_factor", True),
        ("add_offset", "273 K"),
        ("add_offset", {"value": 1}),
    ],
    ids=str,
)
def test_an_unclear_one_is_refused_unless_it_is_not_applied(tmp_path, name, value, zarr_format):
    path = write(tmp_path, {name: value}, zarr_format=zarr_format)
    with pytest.raises(xb.errors.MetadataError, match=f"{name} is .*mask_and_scale") as raised:
        rain(path)
    assert (raised.value.store, raised.value.variable) == (str(path), "rain")
    for off in False, {"rain": False}:
        raw = rain(path, mask_and_scale=off)
        assert (raw.attrs, raw.values.tolist()) == ({name: value}, [1, -99, 100, -88])


def test_an_unclear_valid_range_is_kept_since_nothing_applies_it(tmp_path):
    assert rain(write(tmp_path, {"valid_range": "0 to 50"})).attrs == {"valid_range": "0 to 50"}


def test_the_marks_of_text_stay_text(tmp_path):
    path = write(tmp_path, {"missing_value": "-99"}, "U3", 2, np.array(["1", "-99"]))
    assert rain(path).isnull().values.tolist() == [False, True]


@pytest.mark.parametrize("decoded", [True, False])
def test_a_write_packs_as_the_read_unpacks(tmp_path, decoded):
    path = write(tmp_path, {"scale_factor": "0.5", "missing_value": "-99", "_Unsigned": False})
    xb.to_zarr(rain(path, mask_and_scale=decoded).load().to_dataset(), path, append_dim="x")
    assert zarr.open_array(path / "rain")[:].tolist() == [1, -99, 100, -88] * 2


@pytest.mark.parametrize(
    "attrs",
    [*({"missing_value": text} for text in ("N/A", "-99 (land)", "1 100")), {"_Unsigned": 0}],
    ids=str,
)
def test_an_unclear_mark_has_no_effect_but_a_warning(tmp_path, attrs):
    path = write(tmp_path, attrs)
    with pytest.warns(RuntimeWarning, match=f"'rain' .*{next(iter(attrs))} is .*no effect"):
        assert rain(path).values.tolist() == [1, -99, 100, -88]


def test_unsigned_values_stay_so_beside_a_boolean(tmp_path):
    path = write(tmp_path, {"_Unsigned": False}, "u1", values=np.array([200]))
    assert rain(path).values.tolist() == [200]


@pytest.mark.parametrize(
    "attrs", [{"missing_value": "2"}, {"scale_factor": "0.5"}, {"_Unsigned": True}], ids=str
)
def test_raw_values_append_under_the_spelling_that_they_were_saved_with(tmp_path, attrs):
    raw = xr.Dataset({"rain": ("x", np.array([-1, 2], "i2"), attrs)})
    xb.to_zarr(raw, tmp_path / "a")
    xb.to_zarr(raw, tmp_path / "a", append_dim="x")
    assert zarr.open_array(tmp_path / "a/rain")[:].tolist() == [-1, 2, -1, 2]
