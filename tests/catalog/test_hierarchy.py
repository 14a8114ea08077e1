"""Finding groups and arrays, and what that costs."""

import json

import dask
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import xr_backend as xb
from tests.catalog.samples import save, v2_array, v3_array
from xr_backend.catalog.zarr.hierarchy import ZarrArray, ZarrGroup, open_node
from xr_backend.errors import LimitError, MetadataError, NotFoundError, StoreError, UnsupportedError
from xr_backend.runtime.options import Limits, Options
from xr_backend.stores.resolve import open_store

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
both_formats = pytest.mark.parametrize("zarr_format", [2, 3])
TREE = {"a": None, "B": None, "g": {"h": {"deep": None}, "inner": None}}


def write_tree(folder, zarr_format, consolidated):
    root = zarr.open_group(folder, mode="w", zarr_format=zarr_format, attributes={"title": "t"})
    root.create_group("g", attributes={"level": 1}).create_group("h")
    for path in ("B", "a", "g/inner", "g/h/deep"):
        root.create_array(path, shape=(2,), dtype="i2", attributes={"path": path})
    if consolidated:
        zarr.consolidate_metadata(folder)
    return folder


def node_at(source, path="", options=None, **keywords):
    options = options or Options()
    return open_node(open_store(source, options), path, options, **keywords)


def walk(node):
    if isinstance(node, ZarrArray):
        assert (node.meta.shape, node.attrs) == ((2,), {"path": node.path})
        return None
    return {name: walk(child) for name, child in node.children().items()}


@both_formats
@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("asked", [None, False])
def test_a_tree_and_paths_into_it(zarr_format, stored, asked, tmp_path):
    write_tree(tmp_path, zarr_format, stored)
    (tmp_path / "stray").mkdir()
    root = node_at(tmp_path, consolidated=asked)
    assert (walk(root), list(root.children()), root.attrs) == (TREE, list(TREE), {"title": "t"})
    assert root.consolidated == (stored and asked is None)
    assert [root.child(name) for name in ("nothing", "..", "g/inner", "")] == [None] * 4

    group = node_at(tmp_path, "/g/", consolidated=asked)
    assert (walk(group), group.attrs, group.path) == (TREE["g"], {"level": 1}, "g")
    assert node_at(tmp_path, "g/h/deep", consolidated=asked).name == "deep"
    assert list(node_at(tmp_path / "g", consolidated=asked).children()) == ["h", "inner"]


@both_formats
@pytest.mark.parametrize("path", ["", "g", "g/inner"])
def test_a_consolidated_store_costs_one_round_trip(zarr_format, path, web):
    write_tree(web.root / "s", zarr_format, True)
    web.latency = 0.1
    walk(node_at(f"{web.url}/s", path))
    assert (len(web.requests), web.most_in_flight) == (2, 2)


@both_formats
def test_a_store_that_cannot_be_listed(zarr_format, web):
    write_tree(web.root / "s", zarr_format, False)
    root = node_at(f"{web.url}/s")
    with pytest.raises(UnsupportedError, match="variables="):
        root.children()
    assert list(root.some(["a", "nothing", "g"])) == ["a", "g"]
    assert walk(root.child("g").child("inner")) is None
    paths = [request.path for request in web.requests if request.path.count("/") > 1]
    assert len(paths) == len(set(paths))


@both_formats
@pytest.mark.parametrize("consolidated", [True, False])
def test_a_server_that_answers_403_for_absent_keys(zarr_format, consolidated, web):
    write_tree(web.root / "s", zarr_format, consolidated)
    web.fault = lambda request: None if (web.root / request.path[1:]).exists() else 403
    assert node_at(f"{web.url}/s").attrs == {"title": "t"}
    with pytest.raises(StoreError, match="forbidden_is_missing"):
        node_at(f"{web.url}/other")


def test_attributes_that_are_refused_are_not_taken_as_empty(web):
    write_tree(web.root / "s", 2, False)
    web.fault = lambda request: 403 if request.path.endswith(".zattrs") else None
    with pytest.raises(StoreError):
        node_at(f"{web.url}/s", "a")


@both_formats
def test_what_is_not_there(zarr_format, tmp_path):
    write_tree(tmp_path, zarr_format, False)
    with pytest.raises(NotFoundError, match="/nothing"):
        node_at(tmp_path, "nothing")
    with pytest.raises(NotFoundError, match=f"v{5 - zarr_format}"):
        node_at(tmp_path, zarr_format=5 - zarr_format)
    with pytest.raises(MetadataError, match="consolidated=False"):
        node_at(tmp_path, consolidated=True)
    with pytest.raises(UnsupportedError):
        node_at(tmp_path / "g", "../a")


@both_formats
def test_a_node_added_since_consolidation_opens_by_its_path(zarr_format, tmp_path):
    write_tree(tmp_path, zarr_format, True)
    zarr.create_array(tmp_path, name="new", shape=(3,), dtype="i2", zarr_format=zarr_format)
    assert node_at(tmp_path, "new").meta.shape == (3,)


def test_a_broken_copy_of_v2_metadata_is_passed_over(tmp_path):
    (write_tree(tmp_path, 2, True) / ".zmetadata").write_text('{"metadata": {')
    assert walk(node_at(tmp_path)) == TREE


def test_an_unreadable_array_fails_alone_and_says_where(tmp_path):
    write_tree(tmp_path, 3, False)
    save(tmp_path / "a", v3_array(["unheard-of"], shape=[2], dimension_names=["x"]))
    (tmp_path / "B/zarr.json").write_text("{")
    members = node_at(tmp_path).children()
    assert (members["a"].dims, members["a"].attrs) == (("x",), {})
    assert isinstance(members["g"], ZarrGroup)
    for name, kind in [("a", UnsupportedError), ("B", MetadataError)]:
        with pytest.raises(kind) as caught:
            _ = members[name].meta
        error = caught.value
        assert (error.store, error.variable, error.key) == (
            str(tmp_path),
            name,
            f"{name}/zarr.json",
        )


@pytest.mark.parametrize("path", ["..", "../x", "g/../../x", "g//x", ".", "x\0"])
def test_consolidated_keys_stay_inside_the_store(path, tmp_path):
    (tmp_path / ".zmetadata").write_text(json.dumps({"metadata": {f"{path}/.zarray": v2_array()}}))
    with pytest.raises(MetadataError, match="inside the store"):
        node_at(tmp_path)
    inline = {"kind": "inline", "metadata": {path: v3_array()}}
    save(tmp_path, {"zarr_format": 3, "node_type": "group", "consolidated_metadata": inline})
    with pytest.raises(MetadataError, match="inside the store"):
        node_at(tmp_path)


def test_large_metadata_is_refused_unread(tmp_path):
    write_tree(tmp_path, 3, True)
    with xb.counters() as counted, pytest.raises(LimitError, match="metadata_bytes"):
        node_at(tmp_path, options=Options(limits=Limits(metadata_bytes=100)))
    assert counted.bytes_read <= 101


@pytest.mark.parametrize("fields", [{}, {"dimension_separator": "."}])
def test_old_nested_keys_are_found(fields, tmp_path):
    save(tmp_path, v2_array(dtype="|u1", shape=[2, 1], chunks=[1, 1], **fields), {"1/0": b"\7"})
    assert_array_equal(xb.open_array(tmp_path)[...], [[0], [7]])


@pytest.mark.parametrize("cache", [0, 1000])
def test_old_nested_keys_on_a_server_never_read_as_fill(cache, web):
    save(web.root / "s", v2_array(dtype="|u1", shape=[2, 1], chunks=[1, 1]), {"1/0": b"\7"})
    with dask.config.set({"xr_backend.chunk_cache": cache}):
        with pytest.raises(MetadataError, match="key_separator"):
            xb.open_array(f"{web.url}/s")[...]
        with dask.config.set({"xr_backend.key_separator": "/"}):
            assert_array_equal(xb.open_array(f"{web.url}/s")[...], np.array([[0], [7]]))
