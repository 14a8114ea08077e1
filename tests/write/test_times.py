"""Times come back as they were, or are refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import xr_backend as xb
from tests.cases import choose
from tests.write.test_values import Refusal, append, foreign, one, read, saved

cftime = pytest.importorskip("cftime")
pytestmark = pytest.mark.filterwarnings("ignore")

DAYS = {"units": "days since 2000-01-01"}
HOUR = np.timedelta64(1, "h")


def dates(*stamps, unit="ns"):
    return one(stamps, f"M8[{unit}]")


def date(calendar, *fields):
    return one([cftime.datetime(*fields or (2000, 1, 2), calendar=calendar)])


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        xr.date_range("2020", periods=3, freq="s").values,
        xr.date_range("0100", periods=3, freq="s", calendar="noleap").values,
        np.arange(3).astype("m8[s]"),
    ],
)
def test_a_single_step_takes_finer_ones(values, lazy):
    store = saved(one(values[:1]).chunk() if lazy else one(values[:1]))
    append(one(values[1:]), store)
    assert_array_equal(read(store).v, values)
    assert read(store).v.encoding["dtype"] == "int64"


@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_a_single_step_from_a_file_takes_finer_ones_with_its_bounds(dtype):
    day = np.datetime64("2020-01-01", "ns")
    ds = xr.Dataset({"edges": (("x", "side"), [[day, day + 24 * HOUR]])}, {"x": [day]})
    ds.x.attrs["bounds"] = "edges"
    source = {}
    ds.to_zarr(source, encoding={name: DAYS | {"dtype": dtype} for name in ds.variables})
    store = saved(read(source))
    later = (ds + HOUR).assign_coords(x=ds.x + HOUR)
    append(later, store)
    xr.testing.assert_equal(read(store), xr.concat([ds, later], "x"))


def test_units_are_kept_where_they_hold_the_times():
    for store in (saved(dates("2020"), **DAYS), saved(read(foreign([1, 2], "i4", DAYS)))):
        assert read(store).v.encoding["units"] == DAYS["units"]
        with pytest.raises(Refusal, match=r"2021-01-01T01.*days since 2000"):
            append(dates("2021-01-01T01"), store)


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        (date("noleap"), date("360_day"), "360_day.*noleap"),
        (date("noleap"), dates("2000-01-03"), "proleptic_gregorian.*noleap"),
        (dates("2000"), date("julian"), "julian.*proleptic_gregorian"),
        (date("standard"), dates("1500", unit="s"), "proleptic_gregorian.*standard"),
        (dates("2000"), date("standard", 1500, 1, 1), "standard.*proleptic_gregorian"),
        (one([1], units="K"), dates("2000"), "dates.*'K'"),
        (one([1]), one([1], "m8[s]"), "timedeltas.*no units"),
        (dates("2000"), one([1]), "plain numbers.*dates"),
        (one([1], "m8[s]"), one([1]), "plain numbers.*timedeltas"),
        (dates("2000"), one([1], "m8[s]"), "timedeltas.*dates"),
        (one([1], "m8[s]"), dates("2000"), "dates.*timedeltas"),
        (one([1]), one([1], **DAYS), "days since.*no units"),
        (one([1], **DAYS), one([1], units="days since 2001-01-01"), "2001.*2000"),
        (one([1], **DAYS, calendar="noleap"), one([1], **DAYS), "standard.*noleap"),
        (one([1], **DAYS), one([-200000], **DAYS, calendar="proleptic_gregorian"), "1582"),
        (date("noleap"), one([*date("noleap").v.values, None]), "cannot be missing"),
    ],
)
def test_other_kinds_of_time_are_refused(first, second, names):
    store = saved(first)
    with pytest.raises(Refusal, match=names):
        append(second, store)
    assert read(store).sizes == {"x": 1}


def test_calendars_with_the_same_dates_mix():
    store = foreign([0], "i4", DAYS | {"calendar": "gregorian"})
    append(date("proleptic_gregorian"), store)
    append(dates("2000-01-03", unit="s"), store)
    append(one([3], units="days since 2000-1-1 00:00:00", calendar="proleptic_gregorian"), store)
    assert_array_equal(read(store).v, pd.date_range("2000", periods=4))


def test_a_named_calendar_keeps_the_names_of_dates():
    xr.testing.assert_equal(read(saved(dates("2000-01-02"), calendar="noleap")), date("noleap"))
    with pytest.raises(Refusal, match="no date 2000-02-29"):
        saved(dates("2000-02-29"), calendar="noleap")


@pytest.mark.parametrize(
    "values",
    [
        np.array(["2020-01-01T00:00:01", "2021"], "M8[ns]"),
        np.array(["2020-01-01T00:00:00.001", "NaT"], "M8[ns]"),
        np.array(["2000-01-01", "2000-01-02"], "M8[ns]"),  # the first is stored as 0
        np.array([1, 2], "m8[s]"),
        xr.date_range("2000-02-29", periods=2, calendar="360_day").values,
        np.array([1.0, 2.0]),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_an_inherited_encoding_gives_way(values, dtype):
    ds = read(foreign([1, 2], dtype, DAYS | {"calendar": "standard", "missing_value": 0}))
    assert_array_equal(read(saved(ds.copy(data={"v": values}))).v, values)


def test_float32_does_not_shift_a_time():
    with pytest.raises(Refusal, match="does not fit"):
        saved(dates("2020-01-01T00:01"), **DAYS, dtype="f4")
    source = foreign([0.1, 7300.3], "f4", DAYS)
    with pytest.raises(Refusal, match="does not fit"):
        append(dates("2000-01-02T00:00:00.001"), source)
    append(read(source), source)
    again = read(saved(read(source)), decode_cf=False).v
    assert_array_equal(again, np.float32([0.1, 7300.3] * 2), strict=True)


def test_undecoded_bounds_are_in_the_units_of_their_times():
    ds = xr.Dataset(
        {"edges": (("x", "side"), [[0, 1]])}, {"x": ("x", [0], DAYS | {"bounds": "edges"})}
    )
    store = saved(ds)
    append(ds, store)
    assert read(store).edges.dtype.kind == "M"


@pytest.mark.parametrize("kind", ["M", "m"])
def test_arrays_of_numpy_times(kind):
    source = foreign([0, 1], f"{kind}8[s]", {}, 2, fill_value=np.zeros((), f"{kind}8[s]")[()])
    ds = read(source)
    assert_array_equal(read(saved(ds)).v, ds.v)
    xb.to_zarr(ds, source, mode="r+")
    for bad in (one([1, 2]), one([1, 2], f"{kind.swapcase()}8[s]"), one([1, 2], f"{kind}8[ms]")):
        with pytest.raises(Refusal):
            xb.to_zarr(bad, source, mode="r+")


@pytest.mark.parametrize("seed", range(30))
def test_times_come_back_or_are_refused(seed):
    rng = np.random.default_rng(seed)
    kind = choose(rng, ["M", "M", "m", "noleap", "360_day"])
    encoding = {}
    if rng.random() < 0.8:
        origins = ["2000-01-01", "1900-1-1 06:00:00", "2000-01-01T00:00:00+01:00", "0001-01-01"]
        unit = choose(rng, ["days", "hours", "seconds", "milliseconds", "microseconds"])
        encoding["units"] = unit if kind == "m" else f"{unit} since {choose(rng, origins)}"
    for key, options in {"dtype": ["i2", "i4", "i8", "f4", "f8"], "_FillValue": [0, -1]}.items():
        if rng.random() < 0.6:
            encoding[key] = choose(rng, options)

    def some():
        grain = choose(rng, [86400 * 10**6, 3600 * 10**6, 10**6, 10**3, 1])
        offsets = (rng.integers(-2, choose(rng, [3, 5000]), 2) * grain).astype("m8[us]")
        if kind not in "Mm":
            return cftime.datetime(2000, 1, 1, calendar=kind) + offsets.astype(object)
        offsets[1:] = "NaT" if rng.random() < 0.2 else offsets[1]
        values = offsets if kind == "m" else np.datetime64("2000-01-01") + offsets
        return values.astype(f"{kind}8[{choose(rng, ['s', 'ms', 'us', 'ns'])}]")

    store, expected = {}, []
    for _ in range(5):
        ds, named = one(some()), rng.random() < 0.5
        ds.v.encoding = {} if named else dict(encoding)
        first = {"mode": "w", "encoding": {"v": encoding} if named else None}
        given = ds.chunk(1) if rng.random() < 0.3 else ds
        try:
            xb.to_zarr(given, store, **({"append_dim": "x"} if expected else first))
        except Refusal:
            continue
        expected += list(ds.v.values)
    if expected:
        found = read(store).v
        in_float = found.encoding["dtype"].kind == "f"
        since_0001 = "0001" in found.encoding["units"]
        slack = pd.Timedelta(0 if not in_float else 20 if since_0001 else 4, "us")
        if kind == "m" and found.encoding["dtype"] == "f4":  # xarray multiplies those in float32
            slack += pd.Timedelta(np.nanmax(abs(found.values))) / 2**21 if found.count() else slack
        for ours, theirs in zip(expected, found.values, strict=True):
            assert pd.isnull(ours) == pd.isnull(theirs), (ours, theirs, found.encoding)
            assert pd.isnull(ours) or abs(ours - theirs) <= slack, (ours, theirs, found.encoding)
