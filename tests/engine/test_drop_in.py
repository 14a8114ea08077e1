"""What programs written for engine="zarr" rely on, and its faults that we do not copy."""

import asyncio
import json
import pickle
import subprocess
import sys

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from packaging.version import Version

import xr_backend as xb
from tests import cases
from xr_backend.engine.entrypoint import Entrypoint

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning"
)
OLD_XARRAY = Version(xr.__version__) < Version("2026.12")
CODEC_KEYS = ("compressors", "filters", "serializer")


def weather():
    time = xr.date_range("2020-01-01", periods=6)
    field = np.arange(6 * 4 * 5.0).reshape(6, 4, 5) + 200
    field[0, 0] = np.nan
    dataset = xr.Dataset(
        {
            "t2m": (("time", "lat", "lon"), field, {"units": "K", "grid_mapping": "crs"}),
            "rain": (("time", "lat"), field[..., 0].astype("f4")),
            "land": (("lat", "lon"), field[1] > 225),
            "lead": ("time", np.arange(6).astype("m8[h]").astype("m8[ns]")),
            "name": ("lat", np.array(["a", "bé", "", "dddd"], object)),
            "code": ("lat", np.array([b"a", b"bb", b"", b"d"])),
            "crs": ((), 7, {"kind": "flat"}),
            "time_bnds": (("time", "nv"), np.stack([time, time + np.timedelta64(1, "D")], 1)),
        },
        {"time": ("time", time, {"bounds": "time_bnds"}), "lat": np.arange(4.0), "height": 2.0},
        {"title": "weather", "numbers": [1, 2]},
    )
    dataset.time.encoding["units"] = "days since 2020-01-01"
    dataset.t2m.encoding = {
        "dtype": "i2",
        "scale_factor": 0.01,
        "add_offset": 270.0,
        "_FillValue": -1,
        "chunks": (2, 2, 5),
    }
    return dataset


@pytest.fixture(scope="module", params=[2, 3])
def store(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("drop_in") / "weather.zarr"
    weather().to_zarr(path, zarr_format=request.param)
    return path


def ours(store, **keywords):
    return xr.open_dataset(store, engine="xr_backend", **keywords)


def snapshot(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("chunks", [None, {}, -1, {"lat": 2, "other": 1}], ids=str)
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"decode_cf": False},
        {"mask_and_scale": {"t2m": False}},
        {"decode_times": False},
        {"decode_times": xr.coders.CFDatetimeCoder(use_cftime=True)},
        {"use_cftime": True},
        {"decode_timedelta": False},
        {"decode_coords": "all"},
        {"decode_coords": False},
        {"drop_variables": ["time", "nothing"]},
        {"drop_variables": "t2m"},
        pytest.param(
            {"use_zarr_fill_value_as_mask": False},
            marks=pytest.mark.skipif(OLD_XARRAY, reason='engine="zarr" ignores it before 2026.12'),
        ),
        {"create_default_indexes": False},
        {
            "backend_kwargs": {
                "mode": "r",
                "consolidated": True,
                "group": "/",
                "cache_members": False,
            }
        },
    ],
    ids=lambda keywords: ",".join(keywords),
)
@pytest.mark.filterwarnings("ignore:The specified chunks separate")
def test_same_dataset(store, keywords, chunks):
    expected = xr.open_dataset(store, engine="zarr", chunks=chunks, **keywords)
    actual = ours(store, chunks=chunks, **keywords)
    assert list(actual.variables) == list(expected.variables)
    assert actual.encoding == expected.encoding
    for name, variable in expected.variables.items():
        assert (actual[name].dtype, actual[name].chunks) == (variable.dtype, variable.chunks)
        found, wanted = (
            {k: v for k, v in x.encoding.items() if k not in CODEC_KEYS}
            for x in (actual[name], variable)
        )
        np.testing.assert_equal(found, wanted)
    xr.testing.assert_identical(actual.load(), expected.load())


@pytest.mark.parametrize("zarr_format", [None, 2, 3])
def test_saving_again(store, tmp_path, zarr_format):
    dataset = ours(store, chunks={})
    if zarr_format == 2 and (store / "zarr.json").exists():  # v2 has no place for v3's codecs
        for variable in dataset.variables.values():
            variable.encoding = {k: v for k, v in variable.encoding.items() if k not in CODEC_KEYS}
    dataset.to_zarr(tmp_path, zarr_format=zarr_format)
    xr.testing.assert_equal(
        xr.load_dataset(tmp_path, engine="zarr"), xr.load_dataset(store, engine="zarr")
    )


def test_open_zarr(store):
    xr.testing.assert_identical(xb.open_zarr(store), xr.open_zarr(store))
    assert xb.open_zarr(store, chunks=None).t2m.chunks is None
    assert xb.open_zarr(store, chunks=-1, overwrite_encoded_chunks=True).t2m.encoding["chunks"] == (
        6,
        4,
        5,
    )


def test_opening_reads_each_coordinate_once_and_no_data(store):
    with xb.counters() as counted:
        ours(store, drop_variables=["name"])
    assert counted.chunks_decoded == 3  # time, its bounds and lat
    with xb.counters() as counted:
        ours(store, drop_variables=["name"], create_default_indexes=False, decode_times=False)
    assert counted.chunks_decoded == 0


def test_opening_changes_nothing(store, tmp_path):
    before = snapshot(store)
    for mode in ("r+", "a", "a-"):
        ours(store, mode=mode).load()
    with pytest.raises(ValueError, match="never changes a store"):
        ours(store, mode="w")
    with pytest.raises(FileExistsError):
        ours(store, mode="w-")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        ours(tmp_path / "new", mode="a")
    assert snapshot(store) == before
    assert not (tmp_path / "new").exists()


def test_what_is_not_there(store, tmp_path):
    for source, keywords in [
        (tmp_path, {}),
        (store, {"group": "no"}),
        (store, {"variables": "no"}),
    ]:
        with pytest.raises(xb.errors.NotFoundError) as caught:
            ours(source, **keywords)
        assert str(source) in str(caught.value)
        assert all(
            isinstance(caught.value, kind) for kind in (FileNotFoundError, ValueError, KeyError)
        )


@pytest.mark.parametrize("name", ["synchronizer", "chunk_store", "zarr_version"])
@pytest.mark.parametrize("opener", [xr.open_dataset, xr.open_datatree])
def test_unknown_keywords(store, opener, name):
    with pytest.raises(TypeError, match=name):
        opener(store, engine="xr_backend", **{name: None})


def test_without_consolidated_metadata(tmp_path):
    weather().to_zarr(tmp_path, consolidated=False)
    with pytest.warns(
        RuntimeWarning, match="^Failed to open Zarr store with consolidated metadata"
    ):
        listed = ours(tmp_path)
    xr.testing.assert_identical(
        listed, xr.open_dataset(tmp_path, engine="zarr", consolidated=False)
    )
    assert list(listed.data_vars) == sorted(listed.data_vars)
    with pytest.raises(ValueError, match="onsolidated"):
        ours(tmp_path, consolidated=True)


def test_variables(store):
    whole = xr.load_dataset(store, engine="zarr")
    xr.testing.assert_identical(ours(store, variables=["rain"]), whole[["rain"]])
    xr.testing.assert_identical(ours(store, variables="time_bnds").time_bnds, whole.time_bnds)
    assert set(ours(store, variables="t2m", decode_coords="all").coords) == {
        "time",
        "lat",
        "height",
        "crs",
        "time_bnds",
    }


def test_an_unreadable_array_names_the_way_round_it(tmp_path):
    weather().to_zarr(tmp_path, consolidated=False)
    document = json.loads((tmp_path / "rain/zarr.json").read_text())
    document["codecs"].append({"name": "mystery"})
    (tmp_path / "rain/zarr.json").write_text(json.dumps(document))
    with pytest.raises(
        xb.errors.UnsupportedError, match=r"mystery.*drop_variables=\['rain'\]"
    ) as caught:
        ours(tmp_path, consolidated=False)
    assert (caught.value.store, caught.value.variable) == (str(tmp_path), "rain")
    assert "t2m" in ours(tmp_path, consolidated=False, drop_variables="rain")
    assert "t2m" in ours(tmp_path, consolidated=False, variables="t2m")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-3], lambda data: b"\1" + data[1:], lambda _: b""]
)
@pytest.mark.parametrize("chunks", [None, {}])
def test_damage_names_its_place(tmp_path, damage, chunks):
    cases.write_climate(tmp_path, compressors=[zarr.codecs.ZstdCodec(), zarr.codecs.Crc32cCodec()])
    shard = tmp_path / "t2m/c/1/0/1"
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(xb.errors.CorruptDataError) as caught:
        ours(tmp_path, chunks=chunks).load()
    assert f"In store {str(tmp_path)!r}, variable 't2m', key 't2m/c/1/0/1'" in str(caught.value)


def test_generated_dimension_names_do_not_clash(tmp_path):
    group = zarr.create_group(tmp_path)
    group.create_array("a", data=np.arange(3))
    group.create_array("b", data=np.ones((4, 2)), dimension_names=[None, "a_dim_0"])
    group.create_array("g/a", data=np.arange(5))
    tree = xr.open_datatree(tmp_path, engine="xr_backend", consolidated=False)
    assert dict(tree["g"].sizes) == {"g.a_dim_0": 5, "a_dim_0_": 3, "b_dim_0": 4, "a_dim_0": 2}


def test_two_lengths_for_one_dimension(tmp_path):
    group = zarr.create_group(tmp_path)
    for name, length in [("a", 2), ("b", 3)]:
        group.create_array(name, data=np.arange(length), dimension_names=["x"])
    with pytest.raises(xb.errors.MetadataError, match="2 in 'a' and 3 in 'b'"):
        ours(tmp_path, consolidated=False)


def test_auto_chunks_with_strings(store):
    dataset = ours(store, chunks="auto")
    assert dataset.t2m.chunks
    xr.testing.assert_identical(dataset, xr.open_dataset(store, engine="zarr"))


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("how", ["keyword", "config"])
def test_unpack_dtype(store, chunks, how):
    expected = xr.load_dataset(store, engine="zarr")
    with dask.config.set({"xr_backend.unpack_dtype": "float32"} if how == "config" else {}):
        actual = ours(store, chunks=chunks, unpack_dtype="float32" if how == "keyword" else None)
    cases.assert_same_bits(actual.t2m, expected.t2m.astype("f4"))
    xr.testing.assert_identical(actual.drop_vars("t2m"), expected.drop_vars("t2m"))


def test_load_async_and_pickle(store):
    expected = xr.load_dataset(store, engine="zarr")
    points = xr.DataArray([0, 3], dims="p")
    for indexers in ({}, {"time": 1}, {"time": [3, 1, 2]}, {"lat": points, "lon": points}):
        lazy = pickle.loads(pickle.dumps(ours(store).isel(indexers)))
        xr.testing.assert_identical(asyncio.run(lazy.load_async()), expected.isel(indexers))


def test_edits_in_place_stay_in_memory(store):
    dataset = ours(store)
    dataset.t2m[1] = 0
    assert dataset.t2m[1].sum() == 0 < ours(store).t2m[1].sum()


@pytest.fixture
def tree(tmp_path):
    def node(value):
        letters = np.full(3, str(value) * 2, "S2")
        return xr.Dataset({"v": ("x", np.full(3, value)), "s": ("x", letters, {}, {"dtype": "S1"})})

    groups = {"/": xr.Dataset(coords={"x": [1, 2, 3]}), "g": node(1), "g/h": node(2), "k": node(5)}
    xr.DataTree.from_dict(groups).to_zarr(tmp_path)
    return tmp_path


@pytest.mark.parametrize("group", [None, "g", "/g/"])
@pytest.mark.parametrize("chunks", [None, {}])
def test_trees(tree, group, chunks):
    found, wanted = (xr.open_groups(tree, engine=e, group=group) for e in ("xr_backend", "zarr"))
    assert found.keys() == wanted.keys()
    actual = xr.open_datatree(tree, engine="xr_backend", group=group, chunks=chunks)
    xr.testing.assert_identical(actual, xr.open_datatree(tree, engine="zarr", group=group))
    assert (actual["h" if group else "g/h"].v.chunks is None) == (chunks is None)


def test_variables_in_a_tree_keep_inherited_coordinates(tree):
    opened = xr.open_datatree(tree, engine="xr_backend", variables="v")
    assert set(opened["g/h"].to_dataset().variables) == {"v", "x"}


def test_groups_never_share_a_name(tree):
    groups = xr.open_groups(tree, engine="xr_backend", chunks={})
    assert (groups["/k"].v - groups["/g"].v).values.tolist() == [4, 4, 4]
    assert not (groups["/k"].s == groups["/g"].s).any()


def test_open_groups_honours_decode_cf(store):
    raw = xr.open_groups(store, engine="xr_backend", decode_cf=False)["/"]
    xr.testing.assert_identical(raw, xr.open_dataset(store, engine="zarr", decode_cf=False))


def test_programs_that_name_no_engine_keep_zarr_python(store):
    assert not Entrypoint().guess_can_open(store)


def test_without_zarr_python(store):
    program = f"""
import sys
sys.modules["zarr"] = None
import xarray as xr
xr.backends.list_engines()
assert not {{"numcodecs", "obstore", "rich", "xr_backend.read"}} & sys.modules.keys()
print(xr.open_dataset({str(store)!r}, chunks={{}}).rain[1, 0].compute().item())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.strip() == "220.0", done.stderr


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
@pytest.mark.parametrize("chunks", [None, {}], ids=str)
@pytest.mark.parametrize("start", [1620, 2200])
def test_dates_on_both_sides_of_the_range_of_datetime64(tmp_path, start, chunks):
    import cftime

    days, units = np.arange(12) * 3650.0, f"days since {start}-01-01"
    stored = xr.Dataset({"when": ("x", days, {"units": units, "calendar": "standard"})})
    stored.to_zarr(tmp_path, encoding={"when": {"chunks": (2,)}})
    when = xr.open_dataset(tmp_path, engine="xr_backend", chunks=chunks).when
    for key in ([0], [11], [0, 11], slice(None)):
        assert when[key].values.tolist() == cftime.num2date(days[key], units).tolist()


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
def test_a_date_out_of_range_in_the_middle_never_wraps_around(tmp_path):
    days, units = np.array([0.0, 1, 200_000, 3, 4, 5]), {"units": "days since 2000-01-01"}
    zarr.create_array(tmp_path / "t.zarr", data=days, chunks=(2,), attributes=units)
    with pytest.raises(xb.errors.UnsupportedError, match="use_cftime=True"):
        ours(tmp_path / "t.zarr", chunks={}).compute()
    coder = xr.coders.CFDatetimeCoder(use_cftime=True)
    for opened in (
        ours(tmp_path / "t.zarr"),
        ours(tmp_path / "t.zarr", chunks={}, decode_times=coder),
    ):
        assert [date.year for date in opened.t.values] == [2000, 2000, 2547, 2000, 2000, 2000]


def test_a_rectilinear_grid_gives_its_own_blocks(tmp_path):
    values = np.arange(10, dtype="<i4")
    zarr.create_array(tmp_path / "v.zarr", shape=(10,), dtype="i4", compressors=None)
    document = json.loads((tmp_path / "v.zarr/zarr.json").read_text())
    grid = {"kind": "inline", "chunk_shapes": [[3, 5, 2]]}
    document["chunk_grid"] = {"name": "rectilinear", "configuration": grid}
    (tmp_path / "v.zarr/zarr.json").write_text(json.dumps(document))
    (tmp_path / "v.zarr/c").mkdir()
    for n, part in enumerate(np.split(values, [3, 8])):
        part.tofile(tmp_path / f"v.zarr/c/{n}")
    opened = ours(tmp_path / "v.zarr", chunks={}).v
    assert opened.chunks == ((3, 5, 2),)
    with xb.counters() as counted:
        assert opened[[9, 0, 8]].values.tolist() == [9, 0, 8]
    assert counted.chunks_decoded == 2
    np.testing.assert_array_equal(opened.chunk(4), values)
