"""NaN, infinities, absent chunks, labels and bad input."""

import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import ShardingCodec

import xr_backend as xb
from tests import cases
from tests.masks.oracle import check

PROTOTYPES = ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)]
nan, inf = np.nan, np.inf


def stored(path, values, prototype="numpy", missing_chunks=None, **layout):
    layout = {"chunks": values.shape, "dimension_names": ("t", "x")} | layout
    zarr.create_group(path).create_array("v", data=values, **layout)
    keywords = {"prototype": prototype, "missing_chunks": missing_chunks}
    return xb.open_zarr(path, consolidated=False, **keywords).v


@pytest.mark.parametrize("prototype", PROTOTYPES)
@pytest.mark.parametrize("padding", [0, 60], ids=["dense", "sparse"])
def test_nan_and_infinities(tmp_path, prototype, padding):
    rows = [[1, 2, 9], [nan, 2, 9], [nan, nan, 9], [inf, 2, 9], [inf, -inf, 9], [1, 2, inf]]
    values = np.pad(np.array(rows), [(0, 0), (0, padding)])
    weights = xr.DataArray(np.pad([1.0, 3, 0], (0, padding)), dims="x")
    expected = {"sum": [7, 6, 0, inf, nan, 7], "mean": [1.75, 2, nan, inf, nan, 1.75]}
    for field in (stored(tmp_path, values, prototype), xr.DataArray(values, dims=("t", "x"))):
        for how, answer in expected.items():
            np.testing.assert_array_equal(
                xb.to_host(xb.apply_masks(field, weights, how=how)), answer
            )


def test_weights_that_cancel_have_no_mean():
    data, weights = xr.DataArray([1.0, 2], dims="x"), xr.DataArray([1, -1], dims="x")
    assert np.isnan(xb.apply_masks(data, weights, how="mean").compute())


@pytest.mark.parametrize("prototype", PROTOTYPES)
def test_sums_are_in_float64(tmp_path, prototype):
    values = np.ones((1, 20_001), "f4")
    values[0, 0] = 2**30
    result = xb.apply_masks(
        stored(tmp_path, values, prototype), xr.DataArray(values[0] > 0, dims="x")
    )
    assert xb.to_host(result).values.tolist() == [2**30 + 20_000]


@pytest.mark.parametrize("prototype", PROTOTYPES)
def test_missing_chunks(tmp_path, prototype):
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -32768}
    values = cases.write_climate(tmp_path, days=8, shards=None, **packing).t2m
    (tmp_path / "t2m/c/0/0/0").unlink()
    filled = xr.load_dataset(tmp_path, engine="zarr").t2m
    everywhere = xr.ones_like(values.isel(time=0, drop=True))
    elsewhere = everywhere.where((values.lat > values.lat[3]) | (values.lon > values.lon[5]), 0)

    def field(policy):
        return xb.open_zarr(tmp_path, prototype=prototype, missing_chunks=policy).t2m

    check(field("fill"), filled, everywhere)
    check(field("nan"), values.where(elsewhere > 0), everywhere)
    check(field("raise"), values, elsewhere)
    with pytest.raises(xb.errors.MissingChunkError, match="t2m/c/0/0/0"):
        xb.apply_masks(field("raise"), everywhere).compute()
    with pytest.warns(RuntimeWarning, match="absent"):
        xb.apply_masks(field("warn"), everywhere).compute()


@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed`")
def test_a_chunk_that_is_missing_from_a_nested_shard(tmp_path):
    values = np.array([[1.0, 2, -1, -1]])
    layout = {"serializer": ShardingCodec(chunk_shape=(1, 2)), "fill_value": -1}
    mask = xr.DataArray(np.ones(4), dims="x")
    result = xb.apply_masks(stored(tmp_path / "a", values, missing_chunks="nan", **layout), mask)
    assert result.values.tolist() == [3]
    field = stored(tmp_path / "b", values, missing_chunks="raise", **layout)
    with pytest.raises(xb.errors.MissingChunkError):
        xb.apply_masks(field, mask).compute()


def test_a_damaged_chunk_is_an_error(tmp_path):
    field = stored(tmp_path, np.arange(8.0).reshape(2, 4))
    (tmp_path / "v/c/0/0").write_bytes(b"not zstd at all")
    with pytest.raises(xb.errors.CorruptDataError, match="v/c/0/0"):
        xb.apply_masks(field, xr.DataArray(np.ones(4), dims="x")).compute()


def test_the_result_is_labelled_as_weighted_labels_it(climate, regions):
    path, values = climate
    labels = {"height": 2.0, "day": values.time.dt.day, "area": values.lat * values.lon}
    masks = regions.assign_coords(code=("region", [7, 8, 9]), area=labels["area"])
    expected = values.astype("f8").assign_coords(labels).weighted(masks).sum(("lat", "lon"))
    for engine in ("xr_backend", "zarr"):
        field = xr.open_dataset(path, engine=engine).t2m.assign_coords(labels)
        actual = xb.apply_masks(field, masks.chunk(region=1))
        xr.testing.assert_allclose(actual, expected, rtol=1e-12)
        assert (actual.name, actual.attrs) == ("t2m", {"units": "K"})


def test_later_changes_to_masks_and_roi_change_nothing(climate, regions):
    roi = climate[1].time.dt.day > 3
    result = xb.apply_masks(xb.open_zarr(climate[0]).t2m, regions, roi=roi)
    before = result.values
    regions[:], roi[:] = False, False
    np.testing.assert_array_equal(result, before)


def test_values_that_were_written_to_are_not_taken_from_the_store(climate, regions):
    for chunks in (None, {}):
        field, values = xb.open_zarr(climate[0], chunks=chunks).t2m, climate[1].copy()
        field[0, 0, 1] = values[0, 0, 1] = 1000
        check(field, values, regions)


@pytest.mark.parametrize("dim", ["time", "lat", "region"])
def test_empty_dimensions(climate, regions, dim):
    field, values, masks = (
        array.isel({dim: slice(0)}, missing_dims="ignore")
        for array in (xb.open_zarr(climate[0]).t2m, climate[1], regions)
    )
    check(field, values, masks)


BAD = {
    "shifted": (lambda m: {"masks": m.assign_coords(lon=m.lon + 1)}, ValueError, "do not align"),
    "flipped": (lambda m: {"masks": m[:, ::-1]}, ValueError, "do not align"),
    "short": (lambda m: {"masks": m.drop_vars("lon")[..., 1:]}, ValueError, "do not align"),
    "other grid": (lambda m: {"masks": m.assign_coords(y=-m.lat)}, ValueError, "'y' differ"),
    "no dims": (lambda m: {"masks": m.rename(lat="a", lon="b")}, ValueError, "shares no dim"),
    "nan": (lambda m: {"masks": m.where(m)}, ValueError, "fillna"),
    "infinite": (lambda m: {"masks": xr.where(m, inf, 0)}, ValueError, "infinity"),
    "numpy": (lambda m: {"masks": m.values}, TypeError, "masks must be a DataArray"),
    "complex": (lambda m: {"masks": m * 1j}, TypeError, "real numbers"),
    "how": (lambda m: {"how": "median"}, ValueError, "'sum' or 'mean'"),
    "roi dims": (lambda m: {"roi": m.lat > 0}, ValueError, "among frames"),
    "roi type": (lambda m: {"roi": xr.DataArray(np.ones(16), dims="time")}, TypeError, "booleans"),
    "roi size": (lambda m: {"roi": xr.DataArray([True], dims="time")}, ValueError, "do not align"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input(climate, regions, name):
    change, error, message = BAD[name]
    field = xb.open_zarr(climate[0]).t2m
    with pytest.raises(error, match=message):
        xb.apply_masks(field.assign_coords(y=field.lat), **{"masks": regions} | change(regions))
