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
    with pytest.raises(xb.errors.MetadataError, match=r"another order.*open_array"):
        xb.to_zarr(expected[["lat"]].isel(lat=[2, 1, 0]), saved, mode="a")
    expected["lat"] = expected.lat.copy(data=[5.0, 6, 7])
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


def test_labels_that_groups_inherit_do_not_change_without_them(tmp_path):
    def tree(lat, child):
        values = xr.Dataset({"t": ("lat", np.array(lat) * 10)})
        return xr.DataTree.from_dict({"/": xr.Dataset(coords={"lat": lat}), child: values})

    xb.to_zarr(tree([1, 2, 3], "a"), tmp_path)
    xb.to_zarr(tree([3, 2, 1], "b"), tmp_path, mode="a")
    for other in (tree([4, 5, 6], "b"), xr.Dataset({"u": ("lat", [0, 0, 0])}, {"lat": [4, 5, 6]})):
        with pytest.raises(xb.errors.MetadataError, match="coordinate 'lat'"):
            xb.to_zarr(other, tmp_path, mode="a")
    xb.to_zarr(
        xr.Dataset(coords={"lat": [3, 1, 2], "t": ("lat", [30, 10, 20])}), tmp_path, mode="a"
    )
    for node in xr.open_datatree(tmp_path, engine="zarr").subtree:
        assert node.t.values.tolist() == (node.lat * 10).values.tolist() == [10, 20, 30]


def undecoded(time):
    """Only its attributes say which variables are labels."""
    notes = {"coordinates": "lat2", "grid_mapping": "crs"}
    crs = {"grid_mapping_name": "transverse_mercator", "longitude_of_central_meridian": 9.0}
    variables = {
        "t": (("time", "x"), [[time, -time]], notes),
        "lat2": ("x", [50.0, 51.0]),
        "id": ("x", [7, 8], {"cf_role": "timeseries_id"}),
        "x": ("x", [1.0, 2.0], {"bounds": "x_edges", "positive": "up"}),
        "x_edges": (("x", "side"), [[0.5, 1.5], [1.5, 2.5]]),
        "time": ("time", [time], {"units": "days since 2020-01-01", "bounds": "time_edges"}),
        "time_edges": (("time", "side"), [[time, time + 1]]),
        "crs": ((), time, crs),
    }
    return xr.Dataset(variables)


@pytest.mark.parametrize("keywords", [{"append_dim": "time"}, {"region": {"time": slice(0, 1)}}])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("lat2", lambda v: v + 1),
        ("id", lambda v: v[::-1]),
        ("x_edges", lambda v: v * 2),
        ("x", lambda v: v.to_base_variable()._replace(attrs=v.attrs | {"positive": "down"})),
        ("crs", lambda v: v._replace(attrs=v.attrs | {"longitude_of_central_meridian": 15})),
    ],
)
def test_what_attributes_name_as_labels_is_compared(tmp_path, keywords, name, change):
    xb.to_zarr(undecoded(1), tmp_path)
    part, before = undecoded(2 if "append_dim" in keywords else 1), files(tmp_path)
    with pytest.raises(xb.errors.MetadataError) as caught:
        xb.to_zarr(part.assign({name: change(part.variables[name])}), tmp_path, **keywords)
    assert caught.value.variable == name
    assert files(tmp_path) == before
    flipped = part.isel(x=[1, 0]).assign(x_edges=part.x_edges.variable[::-1, ::-1])
    xb.to_zarr(flipped, tmp_path, **keywords)
    found = xr.load_dataset(tmp_path, engine="zarr", decode_cf=False)
    xr.testing.assert_equal(found.isel(time=[-1]).drop_vars("crs"), part.drop_vars("crs"))


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        ('PROJCS["a",AUTHORITY["EPSG","32632"]]', 'PROJCRS["b",ID["EPSG",32632]]', None),
        ('PROJCS["a",AUTHORITY["EPSG","32632"]]', 'PROJCRS["b",ID["EPSG",32633]]', "crs_wkt"),
        ('PROJCS["a"]', 'PROJCS["b"]', "crs_wkt"),
    ],
)
def test_projections_are_told_apart(first, second, key):
    assert meaning.difference({"crs_wkt": first}, {"crs_wkt": second}) == key


def test_the_stores_packing_does_not_round_in_silence(tmp_path):
    def rain(values, units, **encoding):
        return xr.Dataset({"r": xr.Variable("x", values, {"units": units}, encoding)})

    packing = {"dtype": "i2", "scale_factor": 1.0, "_FillValue": -1}
    xb.to_zarr(rain([1234.0, 400.0], "mm", **packing), tmp_path)
    with pytest.raises(xb.errors.MetadataError, match=r"scale_factor=0\.01.*drop_encoding"):
        xb.to_zarr(rain([0.25], "mm", **packing | {"scale_factor": 0.01}), tmp_path, append_dim="x")
    xb.to_zarr(rain([1.234, 0.4], "m"), tmp_path, mode="a")
    assert_stored(tmp_path, rain([1.234, 0.4], "m"))


def test_appended_labels_are_not_rounded_into_each_other(tmp_path):
    xb.to_zarr(xr.Dataset(coords={"day": np.float32([2459000])}), tmp_path)
    with pytest.raises(xb.errors.UnsupportedError, match=r"2459000\.04.*float32"):
        xb.to_zarr(xr.Dataset(coords={"day": [2459000.04]}), tmp_path, append_dim="day")


def test_a_label_that_is_appended_again_is_pointed_out(saved):
    with pytest.warns(UserWarning, match="label '3' already"):
        xb.to_zarr(field([3, 4]), saved, append_dim="time")
