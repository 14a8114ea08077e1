"""What `xr-backend convert` makes of several sources: the whole of them, or a clear refusal."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

from xr_backend.cli.main import main
from xr_backend.graph.array import SourceArray
from xr_backend.write.convert import opening
from xr_backend.write.convert.conversion import Conversion

pytestmark = pytest.mark.filterwarnings("ignore:::zarr", "ignore:::xarray")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def field(time=(0, 1, 2, 3), x=(10, 20, 30, 40), **attrs):
    """Each value spells out its own labels."""
    ds = xr.Dataset(coords={"time": list(time), "x": list(x)})
    return ds.assign(t=(ds.time * 100.0 + ds.x).assign_attrs(attrs))


def day(n, **attrs):
    return field([n], **attrs)


def dated(numbers, units, **attrs):
    time = ("time", numbers, {"units": units, **attrs})
    return xr.Dataset({"t": ("time", np.arange(len(numbers)))}, {"time": time})


def along_time(n, numbers, dtype, **attrs):
    variable = (("time", "x"), np.array([numbers], dtype), attrs)
    return xr.Dataset({"v": variable}, {"time": [n]})


def saved(sources, kind="nc"):
    """Each source is a dataset, or datasets by group."""
    names = [f"{n}.{kind}" for n in range(len(sources))]
    for name, source in zip(names, sources, strict=True):
        for path, ds in (source if isinstance(source, dict) else {"/": source}).items():
            if kind == "nc":
                ds.to_netcdf(name, group=path, mode="w" if path == "/" else "a")
            else:
                ds.to_zarr(name, group=path, mode="a")
    return names


def converted(sources, *flags, kind="nc"):
    assert main(["convert", *saved(sources, kind), "out", *flags]) == 0
    return xr.load_dataset("out", engine="zarr")


def opened(names, chunks=None):
    return Conversion(chunks or {}, {}, None).opened(names, "out", None)


WHOLE, HEIGHT = field(), ("x", [7.0, 8, 9, 6])
BOTH, FLIP = WHOLE.assign(u=-WHOLE.t), {"x": slice(None, None, -1)}
HALVES = [slice(2), slice(2, 4)]
JOINS = {
    "out of order": ([day(2), field([0, 1]), day(3)], WHOLE),
    "descending": ([field([1, 0]), field([3, 2])], field([3, 2, 1, 0])),
    "one runs backwards": ([field([0, 1]), field([3, 2])], WHOLE),
    "flipped": ([field([2, 3]).isel(FLIP), field([0, 1])], WHOLE),
    "shuffled": ([field([0, 1]), field([2, 3]).isel(x=[2, 0, 3, 1])], WHOLE),
    "transposed": ([field([0, 1]), field([2, 3]).transpose()], WHOLE),
    "an empty file": ([WHOLE, WHOLE.isel(time=slice(0))], WHOLE),
    "a repeat within a file": ([field([0, 0]), day(1)], field([0, 0, 1])),
    "tiles": ([WHOLE.isel(time=a, x=b) for a in HALVES for b in HALVES[::-1]], WHOLE),
    "a file for each variable": ([BOTH[["t"]], BOTH[["u"]]], BOTH),
    "variables split differently": (
        [BOTH[["t"]], *(BOTH[["u"]].isel(time=half) for half in HALVES)],
        BOTH,
    ),
    "static in one file": (
        [field([0, 1]), field([2, 3]).assign(h=HEIGHT).isel(FLIP)],
        WHOLE.assign(h=HEIGHT),
    ),
    "a coordinate in one file": (
        [field([0, 1]), field([2, 3]).assign_coords(h=HEIGHT)],
        WHOLE.assign_coords(h=HEIGHT),
    ),
    "a static file": (
        [field([0, 1]), field([2, 3]), WHOLE.assign(h=HEIGHT)[["h"]]],
        WHOLE.assign(h=HEIGHT),
    ),
}


@pytest.mark.parametrize(
    ("case", "kind"), [*((case, "nc") for case in JOINS), ("shuffled", "zarr"), ("tiles", "zarr")]
)
def test_files_join_by_their_labels(case, kind):
    sources, expected = JOINS[case]
    xr.testing.assert_identical(converted(sources, kind=kind), expected)


def flags(meanings):
    return {"flag_values": [0, 1], "flag_meanings": meanings}


SINCE = "days since 2000-01-01"
REFUSALS = {
    "units": ([day(0), day(1, units="K"), day(2, units="degC")], "'t' 'K' 'degC' 1.nc 2.nc"),
    "units of labels": (
        [day(n).assign_coords(x=WHOLE.x.assign_attrs(units=u)) for n, u in enumerate(["m", "km"])],
        "'x' 'km' 0.nc 1.nc",
    ),
    "flags": ([day(0, **flags("a b")), day(1, **flags("b a"))], "flag_meanings 0.nc 1.nc"),
    "calendars": (
        [dated([0], SINCE), dated([1], SINCE, calendar="noleap")],
        "'time' 'standard' 'noleap' 0.nc 1.nc",
    ),
    "months": ([dated([0], SINCE), dated([1], "months since 2000-01-01")], "months 1.nc"),
    "text and numbers": (
        [along_time(0, [1], "i4"), along_time(1, ["a"], "U")],
        "'v' text 0.nc 1.nc",
    ),
    "a static that differs": (
        [day(0).assign(h=1), day(1), day(2).assign(h=2)],
        "'h' 0.nc 2.nc",
    ),
    "a variable that one lacks": ([BOTH.isel(time=[0]), day(1)], "'u' 'time' 1.nc"),
    "another grid": ([day(0), day(1), field([2], [1, 2, 3, 4])], "grids 'x' 0.nc 2.nc"),
    "a shifted grid": ([day(0), field([1], [15, 25, 35, 45])], "grids 'x' 0.nc 1.nc"),
    "a smaller grid": ([day(0), field([1], [10, 20])], "grids 'x' 0.nc 1.nc"),
    "other lengths": ([along_time(n, [1] * (n + 1), "i4") for n in (0, 1)], "'x' 0.nc 1.nc"),
    "a repeat": ([day(0), field([1, 2]), field([2, 3])], "'time' 1.nc 2.nc"),
    "the same day twice": ([day(0), day(1), day(1)], "'time' 1.nc 2.nc"),
    "interleaved": ([field([0, 2]), field([1, 3])], "'time' 0.nc 1.nc"),
    "tiles with a halo": (
        [WHOLE.isel(time=a, x=b) for a in HALVES for b in (slice(3), slice(2, 4))],
        "overlap 'x' 0.nc 1.nc",
    ),
    "scalar times": ([day(n).isel(time=0) for n in (0, 1)], "--concat-dim 0.nc 1.nc"),
    "no labels in one": ([day(0), day(1), day(2).drop_vars("time")], "'time' 2.nc"),
    "other groups": ([day(0), {"/": day(1), "/a": day(1)}], "'/a' 0.nc 1.nc"),
    "in a group": (
        [{"/": day(n), "/a": day(n, units=u)} for n, u in enumerate("Km")],
        "'/a' 't' 0.nc 1.nc",
    ),
    "integers beyond float64": (
        [along_time(n, [2**53 + 1], "i8", _FillValue=-n) for n in (0, 1)],
        "'v' float64",
    ),
    "text that is another's gap": (
        [along_time(n, ["a"], "U", missing_value=mark) for n, mark in enumerate("ab")],
        "'v' 'a' 1.nc",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_names_what_is_at_fault(case, capsys):
    sources, words = REFUSALS[case]
    assert main(["convert", *saved(sources), "out"]) == 2
    error = capsys.readouterr().err
    assert [word for word in words.split() if word not in error] == []
    assert "grids" not in words or "time" not in error
    assert not Path("out/zarr.json").exists()


@pytest.mark.parametrize("kind", ["nc", "zarr"])
@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda ds: ds, field([2, 0, 1])),
        (lambda ds: ds.isel(time=0), field([2, 0, 1])),
        (lambda ds: ds.isel(time=0) if ds.time[0] else ds, field([2, 0, 1])),
        (lambda ds: ds.drop_vars("time"), field([2, 0, 1]).drop_vars("time")),
        (lambda ds: ds.isel(time=0, drop=True), field([2, 0, 1]).drop_vars("time")),
    ],
)
def test_concat_dim_joins_in_the_order_given(step, expected, kind):
    sources = [step(day(n)).assign_coords(h=HEIGHT) for n in (2, 0, 1)]
    found = converted(sources, "--concat-dim", "time", kind=kind)
    xr.testing.assert_identical(found, expected.assign_coords(h=HEIGHT))


def test_a_new_dimension_takes_the_coordinates_that_differ(capsys):
    sources = [WHOLE.assign_coords(seed=5), WHOLE.assign_coords(seed=3).assign(h=HEIGHT)]
    found = converted(sources, "--concat-dim", "member")
    assert (found.t.dims, found.h.dims) == (("member", "time", "x"), ("x",))
    assert found.coords["seed"].values.tolist() == [5, 3]
    assert "'h' is absent from '0.nc'" in capsys.readouterr().err


@pytest.mark.parametrize(("second", "word"), [(day(0), "repeat"), (field([1], range(4)), "'x'")])
def test_concat_dim_still_compares_labels(second, word, capsys):
    names = saved([day(0).isel(time=0), second.isel(time=0)])
    assert main(["convert", *names, "out", "--concat-dim", "time"]) == 2
    assert word in capsys.readouterr().err


def test_attributes_that_differ_get_one_warning_each(capsys):
    sources = [
        day(n, long_name=f"name {n}", actual_range=[n, n + 1], same=np.nan).assign_attrs(
            history=f"run {n}", time_coverage_start=f"{n}", time_coverage_end=f"{n}"
        )
        for n in (2, 0, 1)
    ]
    sources[2].t.attrs["units"] = "K"
    found = converted([each.assign(u=each.t) for each in sources])
    assert found.attrs == {"history": "run 0", "time_coverage_start": "0"}
    np.testing.assert_equal(found.t.attrs, {"long_name": "name 0", "same": np.nan, "units": "K"})
    warned = capsys.readouterr().err
    for name in ("long_name", "actual_range", "history", "time_coverage_end", "units"):
        assert warned.count(f"'{name}'") == 1
    assert "'same'" not in warned


@pytest.mark.parametrize("kind", ["nc", "zarr"])
@pytest.mark.parametrize(
    ("dtype", "attrs"),
    [
        ("i2", {"scale_factor": 0.3, "_FillValue": -1}),
        ("i2", {"scale_factor": 0.1, "_FillValue": 7}),
        ("i1", {"_Unsigned": "true"}),
        ("i8", {"missing_value": 7}),
        ("f4", {}),
    ],
)
def test_packing_that_differs_changes_no_value(dtype, attrs, kind, capsys):
    first = along_time(0, [-1, 7, 9], "i2", scale_factor=0.1, _FillValue=-1, valid_max=99)
    found = converted([first, along_time(1, [-1, 7, 9], dtype, valid_max=99, **attrs)], kind=kind)
    expected = [xr.load_dataset(f"{n}.{kind}").v[0] for n in (0, 1)]
    np.testing.assert_array_equal(found.v, expected)
    assert found.v.attrs == {}
    assert "'valid_max'" in capsys.readouterr().err


def test_what_is_stored_alike_is_copied_bit_for_bit():
    converted([along_time(n, [2**62 + 1, -1], "i8", _FillValue=-1) for n in (0, 1)])
    assert zarr.open_array("out/v")[:].tolist() == [[2**62 + 1, -1]] * 2


@pytest.mark.parametrize(
    "sources",
    [
        [dated([0.1, 1 / 3], SINCE), dated([1], "nanoseconds since 2020-01-01")],
        [dated(np.array([n], "f4"), SINCE) for n in (0.1, 9000.7)],
        [
            dated([0], SINCE, calendar="gregorian"),
            dated([1], SINCE, calendar="proleptic_gregorian"),
        ],
        [dated([0.5], f"days since {y}-01-01", calendar="360_day") for y in (1000, 2000)],
        [dated([0.5], f"days since {year}-01-01") for year in (2000, 2300)],
    ],
)
def test_times_keep_their_values(sources):
    found = converted(sources).time.values
    coder = xr.coders.CFDatetimeCoder(use_cftime=found.dtype.hasobject)
    expected = [xr.decode_cf(each, decode_times=coder).time.values for each in sources]
    np.testing.assert_array_equal(found, np.concatenate(expected))


def test_bounds_durations_and_maps_of_times_follow_their_units():
    sources = [
        dated([12], f"hours since 2000-01-0{n}", bounds="ends").assign(
            ends=(("time", "two"), [[0, 24]]),
            seen=(
                ("time", "x"),
                [[1, -1, 3]],
                {"units": f"seconds since 200{n}", "_FillValue": -1},
            ),
            lead=("time", [np.timedelta64(1, unit).astype("m8[ns]")]),
        )
        for n, unit in [(1, "D"), (2, "m")]
    ]
    found = converted(sources)
    expected = xr.concat([xr.load_dataset(f"{n}.nc") for n in (0, 1)], "time")
    xr.testing.assert_identical(found, expected)
    assert found.ends.encoding["units"] == found.time.encoding["units"]


def test_bounds_may_be_flipped_with_their_labels():
    ends = np.array([WHOLE.x - 5, WHOLE.x + 5]).T
    sources = [day(n).assign(ends=(("x", "two"), ends)) for n in (0, 1)]
    for each in sources:
        each.x.attrs["bounds"] = "ends"
    found = converted([sources[0], sources[1].isel(FLIP | {"two": [1, 0]})])
    np.testing.assert_array_equal(found.ends, ends)


@pytest.mark.parametrize("dtype", ["S", "U"])
def test_strings_of_other_widths(dtype):
    names = [np.array(each, dtype) for each in (["a", "b"], ["ccc"])]
    found = converted([xr.Dataset({"v": ("id", each)}, {"id": each}) for each in names])
    assert found.v.values.tolist() == found.id.values.tolist() == np.concatenate(names).tolist()


@pytest.mark.parametrize("second", [{"clear": 0, "rain": 1}, {"rain": 0, "clear": 1}])
def test_enums_reach_the_writer_only_if_they_agree(second):
    import netCDF4

    first = {"clear": 0, "rain": 1}
    for n, names in enumerate([first, second]):
        with netCDF4.Dataset(f"{n}.nc", "w") as file:
            file.createDimension("time", 1)
            file.createVariable("time", "i4", ("time",))[:] = n
            file.createVariable("sky", file.createEnumType("u1", "kind", names), ("time",))[:] = 1
    if second == first:
        with opened(["0.nc", "1.nc"]) as groups:
            assert groups[""][1]["sky"]["dtype"].metadata["enum"] == first
    else:
        with pytest.raises(ValueError, match=r"'sky'.*0\.nc.*1\.nc"), opened(["0.nc", "1.nc"]):
            pass


@pytest.mark.parametrize("kind", ["nc", "zarr"])
@pytest.mark.parametrize("steps", [[[0, 1]], [[1], [0]]])
def test_overviews_and_groups_that_inherit_labels(steps, kind):
    def tree(time):
        fine = field(time).isel(FLIP if time == [1] else {})
        return {
            "/": fine,
            "/bare": fine.drop_vars(["time", "x"]),
            "/half": field(time, [15, 35]).drop_vars("time"),
            "/half/static": xr.Dataset({"h": ("y", [1.0])}),
        }

    converted(list(map(tree, steps)), kind=kind)
    for path, expected in tree([0, 1]).items():
        xr.testing.assert_identical(xr.load_dataset("out", engine="zarr", group=path), expected)


@pytest.mark.parametrize(
    ("stored", "blocks"),
    [(None, ((2,) * 4, (4,))), ((4, 1), ((4, 4), (2, 2))), ((4, 4), ((4, 4), (4,)))],
)
def test_blocks_of_netcdf_are_whole_chunks(monkeypatch, stored, blocks):
    monkeypatch.setattr(opening, "BLOCK_BYTES", 64)
    sources = [field(range(n, n + 4)) for n in (0, 4)]
    for each in sources:
        each.t.encoding["chunksizes"] = stored
    with opened(saved(sources), {"x": 1}) as groups:
        dataset, encoding = groups[""]
        assert dataset.t.chunks == blocks
        assert (encoding["t"]["chunks"], encoding["t"]["shards"]) == ((-1, 1), "auto")
        assert not encoding["x"].keys() & {"chunks", "shards"}


def test_zarr_sources_stay_views_of_their_stores():
    names = saved([day(0), day(1).isel(FLIP)], "zarr")
    with opened(names) as groups:
        assert isinstance(groups[""][0].t.data, SourceArray)
    with opened(names[:1]) as groups:
        assert groups[""][0].t.chunks is None
        assert groups[""][0].t.encoding["preferred_chunks"] == {"time": 1, "x": 4}
