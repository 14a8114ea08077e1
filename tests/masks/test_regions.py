"""Maps of region numbers, weights beside the masks, and whole datasets."""

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests.masks.oracle import assert_agrees
from tests.masks.test_work import footprints

MARKED = {"standard_name": "region"}


@pytest.fixture
def numbered(climate):
    """As regionmask gives it: floats, with gaps in their numbers, and NaN outside all regions."""
    like = climate[1].isel(time=0, drop=True)
    numbers = np.random.default_rng(0).choice([0, 3, 17, np.nan], like.shape)
    numbers[2:9, 5:20] = 40
    return xr.DataArray(numbers, like.coords, name="mask", attrs=MARKED)


def stacked(numbered):
    numbers = np.unique(numbered.fillna(0)).astype(int)
    return numbered == xr.DataArray(numbers, {"region": numbers})


@pytest.mark.parametrize("how", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("prototype", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_a_map_is_a_mask_for_each_number(climate, numbered, how, prototype):
    path, values = climate
    field, area = xb.open_zarr(path, prototype=prototype).t2m, np.cos(np.deg2rad(values.lat))
    for data in (field, field.transpose("lon", "time", "lat"), field * 1):
        found = xb.apply_masks(data, numbered, how=how, weights=area)
        assert found.dims == ("time", "region")
        assert_agrees(found, values, stacked(numbered) * area, how=how)


KINDS = {
    "unmarked, with NaN": (lambda m: m.drop_attrs(), [0, 3, 17, 40]),
    "marked, over the whole globe": (lambda m: m.fillna(3).assign_attrs(MARKED), [0, 3, 17, 40]),
    "land": (lambda m: (m * 0).assign_attrs(MARKED), [0]),
    "two halves": (
        lambda m: m.copy(data=m > 3).astype(float).assign_attrs(flag_values=[0, 1]),
        [0, 1],
    ),
    "nothing": (lambda m: m.copy(data=m * np.nan), []),
    "people in one region": (lambda m: m.copy(data=(m == 3) * 77.0).rename(None), None),
    "one less another": (
        lambda m: m.copy(data=1.0 * (m == 3) - (m == 0)).assign_attrs(flag_values=[0, 3]),
        None,
    ),
    "whole weights": (lambda m: m.fillna(2).drop_attrs(), None),
    "one region's mask": (
        lambda m: m.copy(data=(m == 3) * 1.0).assign_attrs(flag_values=[0, 3]),
        None,
    ),
    "one region's weights": (lambda m: m.copy(data=(m == 3) * 0.7), None),
}


@pytest.mark.parametrize("name", KINDS)
def test_what_is_a_map(climate, numbered, name):
    change, numbers = KINDS[name]
    found = xb.apply_masks(climate[1], masks := change(numbered))
    if numbers is None:
        assert_agrees(found, climate[1], masks)
    else:
        assert found.compute().region.values.tolist() == numbers


def test_a_map_can_be_declared(climate, numbered):
    halves = (numbered > 3).astype(int).drop_attrs()
    found = xb.apply_masks(climate[1], halves, is_map=True)
    assert_agrees(found, climate[1], stacked(halves))
    full = numbered.fillna(3)
    assert_agrees(xb.apply_masks(climate[1], full, is_map=False), climate[1], full)
    with pytest.raises(ValueError, match="whole numbers"):
        xb.apply_masks(climate[1], numbered / 2, is_map=True)
    with pytest.raises(ValueError, match="already has that name"):
        xb.apply_masks(climate[1].to_dataset(name="region"), numbered)


def test_ones_with_nan_are_refused_as_one_mask(climate, numbered):
    with pytest.raises(ValueError, match="fillna"):
        xb.apply_masks(climate[1], (numbered * 0 + 1).drop_attrs())


def test_weights_multiply_a_stack(climate, regions):
    weights = xr.DataArray(np.arange(24) % 3, dims="lon")
    found = xb.apply_masks(xb.open_zarr(climate[0]).t2m, regions, how="mean", weights=weights)
    assert_agrees(found, climate[1], regions * weights, how="mean")


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (lambda x: x.time.dt.day, "may only be over"),
        (lambda x: x.lat.where(x.lat > 0), "weights.fillna"),
        (lambda x: x.lat[::-1], "weights and data do not align"),
    ],
)
def test_bad_weights(climate, regions, weights, message):
    with pytest.raises(ValueError, match=message):
        xb.apply_masks(climate[1], regions, weights=weights(climate[1]))


def test_a_dataset(climate, numbered):
    path, values = climate
    first, second = (xb.open_zarr(path).t2m for _ in "ab")
    others = {"day": values.time.dt.day, "zonal": values.mean("lon"), "name": numbered.astype(str)}
    fields = {"a": first, "height": values[0].drop_vars("time"), **others, "b": second}
    roi = values.time.dt.day > 3
    found = xb.apply_masks(xr.Dataset(fields, attrs={"title": "T"}), numbered, roi=roi, how="max")
    assert (list(found), found.attrs) == (["a", "height", "day", "b"], {"title": "T"})
    assert_agrees(found.b, values, stacked(numbered), roi, "max")
    assert_agrees(found.height, fields["height"], stacked(numbered), how="max")
    xr.testing.assert_identical(found.day, others["day"])
    assert footprints(found.a) == footprints(found.b)
