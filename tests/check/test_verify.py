import shutil
import sys
import warnings

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import xr_backend as xb
from tests import cases
from tests.catalog.samples import save, v2_array
from tests.faults.conftest import LAYOUTS, age, array_document, put, write_field, write_group
from xr_backend.errors import NotFoundError, StoreError, UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def coverage(findings, shape=(46, 22)):
    counts = np.zeros(shape, int)
    for finding in findings:
        counts[finding.region] += 1
    return counts


def flip(file, *places):
    stored = bytearray(file.read_bytes())
    for place in places:
        stored[place] ^= 1
    file.write_bytes(stored)


@pytest.mark.parametrize("seed", range(25))
def test_sound_stores_pass(tmp_path, seed):
    array = cases.write_random_store(tmp_path, np.random.default_rng(seed), cf=True)
    report = xb.verify(tmp_path)
    assert (report.ok, report.damaged, report.arrays) == (True, (), 1)
    absent = coverage(report.missing, array.shape) > 0
    assert (np.asarray(array[...])[absent] == array.fill_value).all()


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_absent_chunks_are_placed_exactly(web, layout, remote):
    raw = write_field(web.root, layout, [np.s_[16:32, 12:], np.s_[4:8, :6], np.s_[44:, 18:]])
    report = xb.verify(web.url if remote else web.root)
    assert report.ok
    assert_array_equal(coverage(report.missing), raw == 0)
    assert len(report.missing) == (10 if layout == "chunks" else 3)
    assert {finding.variable for finding in report.missing} == {"t2m"}
    assert report.without_checksums == ()
    (warning,) = report.warnings
    assert "'270.0 K'" in warning


@pytest.mark.parametrize(
    ("fields", "warned"),
    [
        ({"data_type": "float32", "fill_value": "NaN"}, False),
        ({"fill_value": -1, "attributes": {"missing_value": -1}}, False),
        ({"fill_value": 0, "attributes": {"_FillValue": -1}}, True),
        ({"attributes": {"units": "days since 2000-01-01"}}, True),
        ({"attributes": {"units": "days since never"}}, True),
    ],
)
def test_which_holes_pass_for_data(tmp_path, fields, warned):
    write_group(tmp_path, {"v": array_document((4,), (4,), **fields)})
    report = xb.verify(tmp_path)
    assert (len(report.missing), len(report.warnings)) == (1, warned)
    assert report.without_checksums == ("v",)


@pytest.mark.parametrize("remote", [False, True])
def test_all_damage_is_listed(web, remote):
    write_field(web.root, holes=[np.s_[12:16, 6:12]])
    where, shards = web.url if remote else web.root, web.root / "t2m/c"
    index = np.frombuffer((shards / "0/0").read_bytes()[-132:-4], "<i8").reshape(4, 2, 2)
    flip(shards / "0/0", index[1, 0, 0] + 9, index[2, 1, 0] + 9)
    flip(shards / "1/0", -9)
    (shards / "2/1").write_bytes(b"")
    report = xb.verify(where)
    assert not report.ok
    assert [(finding.key, finding.region) for finding in report.damaged] == [
        ("t2m/c/0/0", np.s_[4:8, 0:6]),
        ("t2m/c/0/0", np.s_[8:12, 6:12]),
        ("t2m/c/1/0", np.s_[16:32, 0:12]),
        ("t2m/c/2/1", np.s_[32:46, 12:22]),
    ]
    assert [finding.region for finding in report.missing] == [np.s_[12:16, 6:12]]


def test_nothing_is_taken_from_a_cache(tmp_path):
    write_field(tmp_path)
    age(tmp_path)
    with dask.config.set({"xr_backend.chunk_cache": "1MB", "xr_backend.missing_chunks": "raise"}):
        xb.open_array(tmp_path, "t2m")[...]
        with xb.counters() as counted:
            xb.verify(tmp_path, "t2m")
    assert counted.chunks_decoded == 12 * 4
    shards = [file for file in (tmp_path / "t2m/c").rglob("*") if file.is_file()]
    assert counted.bytes_read >= sum(file.stat().st_size for file in shards)


@pytest.fixture(params=[2, 3])
def tree(request, tmp_path):
    field = xr.Dataset({"v": (("t", "x"), np.ones((4, 3)), {"a": np.nan})}, {"t": [1, 2, 3, 4]})
    with warnings.catch_warnings(action="ignore"):
        xr.DataTree.from_dict({"a": field, "a/b": field}).to_zarr(
            tmp_path, zarr_format=request.param
        )
    return zarr.open_group(tmp_path, use_consolidated=False)


CHANGES = {
    "shape": lambda root: root["a/b/v"].resize((4, 5)),
    "attributes": lambda root: root["a/b/v"].attrs.update(scale_factor=2),
    "does not list": lambda root: root["a/b"].create_array("new", shape=(1,), dtype="i1"),
    "no metadata of its own": lambda root: shutil.rmtree(root.store.root / "a/b/v"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_stale_consolidated_metadata(tmp_path, tree, change):
    report = xb.verify(tmp_path)
    assert (report.ok, report.arrays, report.warnings) == (True, 3, ())
    CHANGES[change](tree)
    for path in ("", "a/b"):
        (finding,) = xb.verify(tmp_path, path).damaged
        assert finding.variable.startswith("a/b/")
        assert finding.key in ("zarr.json", ".zmetadata")
        assert change in finding.reason
    zarr.consolidate_metadata(tmp_path)
    assert xb.verify(tmp_path).ok


def test_broken_metadata_hides_nothing_else(tmp_path, tree):
    name, summary = (
        (".zarray", ".zmetadata") if tree.metadata.zarr_format == 2 else ["zarr.json"] * 2
    )
    (tmp_path / "a/v" / name).write_text("{")
    report = xb.verify(tmp_path)
    assert ([finding.key for finding in report.damaged], report.arrays) == ([f"a/v/{name}"], 2)
    (tmp_path / summary).write_text("{")
    assert summary in [finding.key for finding in xb.verify(tmp_path).damaged]


def test_signs_of_an_unfinished_write(tmp_path):
    write_group(tmp_path, {name: array_document((n,), (1,)) for name, n in [("a", 0), ("b", 1)]})
    (tmp_path / "lost/c").mkdir(parents=True)
    said = " ".join(xb.verify(tmp_path).warnings)
    assert "'lost' has no metadata" in said
    assert "0 in 'a' and 1 in 'b'" in said


@pytest.mark.parametrize(
    "fields",
    [
        {"codecs": ["bytes", "numcodecs.pickle"]},
        {"codecs": ["bytes", "numcodecs.unheard-of"]},
        {"data_type": "unheard-of"},
        {"unheard-of": {}},
        {"shape": [2**40]},
    ],
    ids=str,
)
def test_what_cannot_be_checked_is_neither_damaged_nor_ok(tmp_path, fields):
    sound = array_document((4,), (4,))
    write_group(tmp_path, {"odd": sound | {"dimension_names": ["odd"]} | fields, "v": sound})
    report = xb.verify(tmp_path)
    assert (report.ok, report.damaged, report.arrays) == (False, (), 1)
    assert [finding.variable for finding in report.unsupported] == ["odd"]


def test_a_chunk_whose_package_is_missing_is_not_damaged(tmp_path, monkeypatch):
    save(tmp_path, v2_array(None, [{"id": "msgpack2"}], "|O", (2,)), {"0": b"\x94\1\2\xa2|O\x91\2"})
    monkeypatch.setitem(sys.modules, "msgpack", None)
    report = xb.verify(tmp_path)
    (finding,) = report.unsupported
    assert (report.damaged, finding.key, finding.region) == ((), "0", np.s_[0:2,])
    assert "pip install msgpack" in finding.reason


def test_a_store_that_cannot_be_listed(web):
    write_field(web.root)
    put(web.root / "zarr.json", {"zarr_format": 3, "node_type": "group"})
    with pytest.raises(UnsupportedError, match="cannot be listed"):
        xb.verify(web.url)
    assert xb.verify(web.url, "t2m").objects == 6


@pytest.mark.parametrize(("status", "where"), [(503, "/c/"), (403, "/c/"), (403, "/")])
def test_no_store_and_a_failing_server_are_errors(web, status, where):
    write_field(web.root)
    with pytest.raises(NotFoundError):
        xb.verify(web.root, "nothing")
    web.fault = lambda request: status if where in request.path else None
    with (
        dask.config.set({"xr_backend.remote.retries": 0}),
        pytest.raises(StoreError, match=str(status)),
    ):
        xb.verify(web.url)


def test_an_empty_array_is_not_gone_through_along_its_other_axes(tmp_path, monkeypatch):
    from xr_backend.indexing.grid import Axis

    xb.create_array(tmp_path / "a", shape=(0, 1000), chunks=(1, 1), dtype="i1")
    cells, start = [], Axis.start
    monkeypatch.setattr(Axis, "start", lambda axis, n: cells.append(n) or start(axis, n))
    assert xb.verify(tmp_path / "a").ok
    assert not cells
