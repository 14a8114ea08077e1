"""No value is stored under labels, or in units, that are not its own."""

import numpy as np
import pytest
import xarray as xr
import zarr

import xr_backend as xb
from tests.write.oracles import assert_stored, files
from xr_backend.write.encode import meaning

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WRITES = {
    "append": ([4, 5], {"append_dim": "time"}),
    "append only": ([4, 5], {"append_dim": "time", "mode": "a-"}),
    "region": ([1, 2], {"region": {"time": slice(1, 3)}}),
    "found region": ([1, 2], {"region": "auto"}),
    "values": (range(4), {"mode": "r+"}),
    "overwrite": (range(4), {"mode": "a"}),
}


def field(times, sign=1):
    """Each value spells out its own labels."""
    coords = {"time": list(times), "lat": [0.1, 0.2, 0.3], "site": ["a", "bb"]}
    ds = xr.Dataset(coords=coords | {"height": 2.0, "code": ("site", [7, 8])})
    ds.lat.attrs["units"] = "degrees_north"
    t = sign * (1000 * ds.time + 100 * ds.lat + ds.code)
    return ds.assign(t=t.drop_attrs(deep=False).assign_attrs(units="K"))


def after(times):
    new = field(times, -1)
    kept = field(sorted({*range(4)} - {*times}))
    return (
        xr.concat([kept, new], "time")
        .sortby("time")
        .astype(float)
        .assign_coords(time=sorted({*range(4), *times}))
    )


@pytest.fixture
def saved(tmp_path):
    xb.to_zarr(field(range(4)), tmp_path / "s")
    return tmp_path / "s"


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda ds: ds.isel(lat=[2, 0, 1], site=[1, 0]).transpose(),
        lambda ds: ds.isel(lat=[2, 1, 0]).assign_coords(lat=np.float32([0.3, 0.2, 0.1])),
        lambda ds: ds.assign_coords(lat=np.arange(1, 4) * 0.1, site=np.array(["a", "bb"], object)),
        lambda ds: ds.assign(t=ds.t.assign_attrs(units="K")).drop_vars(["lat", "code", "height"]),
    ],
)
@pytest.mark.parametrize("write", WRITES)
def test_the_same_labels_in_another_order_or_type_are_aligned(saved, write, change, lazy):
    times, keywords = WRITES[write]
    part = change(field(times, -1))
    xb.to_zarr(part.chunk(lat=2) if lazy else part, saved, **keywords)
    found = xr.load_dataset(saved, engine="zarr")
    xr.testing.assert_allclose(found, after(times), rtol=1e-14)


@pytest.mark.parametrize(
    ("change", "variable", "message"),
    [
        (lambda ds: ds.assign_coords(lat=[0.1, 0.2, 0.3001]), "lat", "0.3001.*0.3|Not all"),
        (lambda ds: ds.assign_coords(lat=[0.1, 0.1, 0.3]), "lat", "0.1.*0.2|side by side"),
        (lambda ds: ds.assign_coords(site=["a", "bbb"]), "site", "coordinate 'site'"),
        (lambda ds: ds.assign_coords(lat=ds.lat.assign_attrs(units="rad")), "lat", "'rad'"),
        (lambda ds: ds.assign_coords(height=10.0), "height", "10.0.*2.0.*drop_vars"),
        (lambda ds: ds.assign_coords(code=("site", [8, 7])), "code", "'8'.*'7'"),
    ],
)
@pytest.mark.parametrize("write", WRITES)
def test_other_labels_are_refused(saved, write, change, variable, message):
    times, keywords = WRITES[write]
    xb.to_zarr(field(range(4)).rename(t="u"), saved, mode="a")
    part = field(times, -1)
    part = part.assign(u=part.t) if "append_dim" in keywords else part
    before = files(saved)
    with pytest.raises(xb.errors.XrBackendError, match=message) as caught:
        xb.to_zarr(change(part), saved, **keywords)
    assert caught.value.variable == variable
    assert files(saved) == before


@pytest.mark.parametrize("write", sorted(WRITES.keys() - {"overwrite"}))
def test_other_units_are_refused_and_other_spellings_are_not(saved, write):
    times, keywords = WRITES[write]
    part, before = field(times, -1), files(saved)
    part.t.attrs["units"] = "degC"
    with pytest.raises(xb.errors.MetadataError, match=r"variable 't'.*'degC'.*'K'"):
        xb.to_zarr(part, saved, **keywords)
    assert files(saved) == before
    part.t.attrs["units"] = "kelvin"
    xb.to_zarr(part, saved, **keywords)
    assert_stored(saved, after(times))


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        ({"units": "m s**-1"}, {"units": "m/s"}, None),
        ({"units": "kg/m2/s"}, {"units": "kg m^-2 s-1"}, None),
        ({"units": "degree_C"}, {"units": "Celsius"}, None),
        ({"units": "K"}, {}, None),
        ({"units": "mm"}, {"units": "Mm"}, "units"),
        ({"units": "m s-1"}, {"units": "ms-1"}, "units"),
        ({"units": "hPa"}, {"units": "Pa"}, "units"),
        ({"flag_values": np.int8([0, 1])}, {"flag_values": [0, 1]}, None),
        ({"flag_meanings": "sea land"}, {"flag_meanings": "land sea"}, "flag_meanings"),
    ],
)
def test_what_means_the_same(first, second, key):
    assert meaning.difference(first, second) == key


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("encoding", [{}, {"units": "days since 1850-01-01", "dtype": "f8"}])
def test_times_are_labels_too(tmp_path, calendar, encoding):
    times = xr.date_range("2020", periods=6, freq="7h", calendar=calendar)
    ds = xr.Dataset({"t": ("time", np.arange(6.0))}, {"time": times})
    xb.to_zarr(ds * 0, tmp_path, encoding={"time": encoding})
    with pytest.raises(xb.errors.MetadataError, match=r"2020-01-01.07.*2020-01-01.00.*'auto'"):
        xb.to_zarr(ds.isel(time=[1, 2]), tmp_path, region={"time": slice(0, 2)})
    xb.to_zarr(ds.isel(time=[2, 0, 1]), tmp_path, region={"time": slice(0, 3)})
    xb.to_zarr(ds.isel(time=[5, 4, 3]), tmp_path, region="auto")
    assert zarr.open_array(tmp_path / "t")[:].tolist() == list(range(6))


def test_labels_change_with_all_that_they_label(saved):
    moved = field(range(4), -1).assign_coords(lat=[5.0, 6, 7], height=10.0)
    moved.lat.attrs["units"] = "rad"
    xb.to_zarr(moved, saved, mode="a")
    assert_stored(saved, moved)


def test_a_write_of_only_coordinates_relabels(saved):
    expected = field(range(4))
    expected["lat"] = expected.lat.copy(data=[0.3, 0.2, 0.1])
    xb.to_zarr(expected[["lat"]], saved, mode="r+")
    assert_stored(saved, expected)


def test_a_new_variable_is_aligned_or_refused(saved):
    extra = field(range(4), -1).rename(t="u")
    with pytest.raises(xb.errors.MetadataError, match="'height'"):
        xb.to_zarr(extra.assign_coords(height=10.0), saved, mode="a")
    xb.to_zarr(extra.isel(time=[3, 1, 0, 2]), saved, mode="a")
    assert_stored(saved, field(range(4)).assign(u=extra.u))


def test_an_overwritten_variable_takes_its_attributes_along(saved):
    new = field(range(4), -1).assign_coords(season=("time", [1, 1, 2, 2]))
    for attrs in [{"long_name": "Warmth"}, {"units": "degC"}]:
        new.t.attrs |= attrs
        xb.to_zarr(new, saved, mode="a")
        assert_stored(saved, new)
    lazy = xb.open_zarr(saved)
    lazy.t.attrs["units"] = new.t.attrs["units"] = "degF"
    xb.to_zarr(lazy, saved, mode="a")
    assert_stored(saved, new)


def test_regions_fill_the_coordinates_of_a_template(tmp_path):
    ds = field(range(4)).assign_coords(run=("time", [0.5, 1.5, 2.5, 3.5]))
    ds["u"] = -ds.t
    xb.to_zarr(ds.chunk(time=2).assign_coords(code=ds.code), tmp_path, compute=False)
    for name in "tu":
        for steps in ([0, 1], [2, 3]):
            xb.to_zarr(ds[[name]].isel(time=steps), tmp_path, region={"time": "auto"})
    assert_stored(tmp_path, ds)
    with pytest.raises(xb.errors.MetadataError, match="'run'"):
        xb.to_zarr(ds[["t"]].assign_coords(run=ds.run + 1), tmp_path, region={"time": "auto"})


def test_groups_lie_under_the_labels_of_their_parents(tmp_path):
    def tree(times):
        ds = field(times).drop_vars(["height", "code"])
        return xr.DataTree.from_dict({"/": ds, "/a/b": ds.drop_vars(ds.coords).rename(t="u")})

    xb.to_zarr(tree([0, 1]) * 0, tmp_path)
    xb.to_zarr(tree([2]).isel(lat=[1, 2, 0]), tmp_path, append_dim="time")
    xb.to_zarr(tree([0, 1]).isel(time=[1, 0], site=[1, 0]), tmp_path, region="auto")
    alone = tree([1])["a/b"].to_dataset().isel(lat=[2, 1, 0])
    xb.to_zarr(alone, tmp_path, group="a/b", region="auto")
    xr.testing.assert_equal(xr.open_datatree(tmp_path, engine="zarr").load(), tree([0, 1, 2]))


def test_a_label_that_is_appended_again_is_pointed_out(saved):
    with pytest.warns(UserWarning, match="label '3' already"):
        xb.to_zarr(field([3, 4]), saved, append_dim="time")
