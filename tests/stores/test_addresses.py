"""Kerchunk references and Icechunk repositories, opened by their path or URL."""

import json
import pickle
import sys

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests.servers import serve
from tests.stores.kinds import opened, whole
from xr_backend.cli.main import main
from xr_backend.errors import NotFoundError, StoreError, UnsupportedError

DATA = xr.Dataset({"t": ("x", np.arange(1.0, 5))})
ARRAY = {"zarr_format": 2, "shape": [4], "chunks": [2], "dtype": "<f8", "order": "C"}
METADATA = {
    ".zgroup": {"zarr_format": 2},
    "t/.zarray": ARRAY | dict.fromkeys(["compressor", "filters", "fill_value"]),
    "t/.zattrs": {"_ARRAY_DIMENSIONS": ["x"]},
}


def write_references(folder, target, starts=(0, 16), **more):
    (folder / "values").write_bytes(DATA.t.values.tobytes())
    chunks = {f"t/{n}": [str(target), start, 16] for n, start in enumerate(starts)}
    document = {"version": 1, "refs": METADATA | chunks} | more
    (folder / "refs.json").write_text(json.dumps(document))
    return folder / "refs.json"


@pytest.fixture
def references(tmp_path):
    return write_references(tmp_path, tmp_path / "values")


@pytest.fixture
def repository(tmp_path):
    icechunk = pytest.importorskip("icechunk")
    storage = icechunk.local_filesystem_storage(str(tmp_path / "repo"))
    repository = icechunk.Repository.create(storage)
    for data in (DATA * 0, DATA):
        xb.to_zarr(data, session := repository.writable_session("main"), mode="w")
        session.commit("write")
    return tmp_path / "repo"


def check(source, **keywords):
    dataset = xb.open_zarr(source, **keywords)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(dataset)).load(), DATA)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.filterwarnings("error:Failed to open")
@pytest.mark.parametrize("kind", ["references", "repository"])
def test_every_opener_reads_and_no_writer_writes(request, tmp_path, kind):
    path = request.getfixturevalue(kind)
    check(path)
    check(path.as_uri())
    xr.testing.assert_identical(xr.open_datatree(path, engine="xr_backend").to_dataset(), DATA)
    assert xb.open_array(path, "t")[:].tolist() == [1, 2, 3, 4]
    for command in (["info"], ["verify"]):
        assert main([*command, str(path)]) == 0
    assert main(["convert", str(path), str(tmp_path / "copy.zarr")]) == 0
    check(tmp_path / "copy.zarr")
    before = files(tmp_path)
    for write in (
        lambda: xb.to_zarr(DATA, path, mode="w"),
        lambda: xb.to_zarr(DATA, path, mode="a"),
        lambda: xb.open_array(path, "t", mode="r+"),
        lambda: xb.create_array(path, shape=1, dtype="i4", overwrite=True),
    ):
        with pytest.raises(UnsupportedError, match="Cannot write to"):
            write()
    assert files(tmp_path) == before


def test_references_that_were_written_again(references, tmp_path):
    check(references)
    write_references(tmp_path, tmp_path / "values", (16, 16))
    assert xb.open_zarr(references).t.values.tolist() == [3, 4, 3, 4]


def test_references_in_parquet_are_not_a_store_of_holes(tmp_path):
    (tmp_path / ".zmetadata").write_text(json.dumps({"metadata": METADATA, "record_size": 9}))
    with pytest.raises(NotFoundError, match=r"refs\.0\.parq"):
        xb.open_zarr(tmp_path).load()


def test_references_on_a_server_keep_its_headers_from_their_targets(web, tmp_path):
    write_references(tmp_path, f"{web.url}/values")
    check(f"{web.url}/refs.json?v=1", storage_options={"headers": {"X-Key": "1"}})
    assert {r.path for r in web.requests if "x-key" in r.headers} == {"/refs.json"}
    with pytest.raises(NotFoundError):
        opened(f"{web.url}/none.json")
    web.fault = lambda _: 401
    with pytest.raises(StoreError, match="401"):
        opened(f"{web.url}/refs.json")


def test_references_in_a_bucket_share_its_options(s3, tmp_path):
    write_references(tmp_path, f"{s3.url}/a/values")
    s3.upload(tmp_path, "a")
    check(f"{s3.url}/a/refs.json", storage_options=s3.options)
    s3.put("a.parq/.zmetadata", b'{"record_size": 9}')
    for name in ("a/refs.json", "a.parq"):
        with pytest.raises(UnsupportedError, match="Cannot write to"):
            opened(f"{s3.url}/{name}", s3.options, writable=True)


@pytest.mark.parametrize("target", ["{}/values", "file://{}/values", "memory://{}/values"])
def test_references_from_a_server_stay_out_of_this_machine(web, tmp_path, target):
    write_references(tmp_path, target.format(tmp_path))
    with pytest.raises(UnsupportedError, match="remote_protocol"):
        whole(opened(f"{web.url}/refs.json"), "t/0")


def test_templates_that_take_arguments_are_refused(web, tmp_path):
    path = write_references(tmp_path, web.url + "/{{f.__name__}}", templates={"f": "{{x}}"})
    with pytest.raises(UnsupportedError, match="simple_templates"):
        whole(opened(path), "t/0")
    assert not web.requests


def test_a_repository_by_its_url(repository, web, s3):
    s3.upload(repository, "a.icechunk")
    check(f"{s3.url}/a.icechunk", storage_options=s3.options)
    with pytest.raises(UnsupportedError, match="Cannot write to"):
        opened(f"{s3.url}/a.icechunk", s3.options, writable=True)
    with pytest.raises(StoreError, match="Icechunk cannot open"):
        opened(f"{web.url}/none.icechunk")
    pytest.importorskip("icechunk", minversion="2")
    check(f"icechunk::{web.url}/repo")


def test_a_repository_without_icechunk(tmp_path, monkeypatch):
    for name in ("snapshots", "refs/branch.main"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setitem(sys.modules, "icechunk", None)
    with pytest.raises(UnsupportedError, match="pip install icechunk"):
        opened(tmp_path)
    (tmp_path / "zarr.json").write_text("{}")  # a group whose members have those names
    assert whole(opened(tmp_path), "zarr.json") == b"{}"


@pytest.mark.parametrize(("place", "label"), [("/in", "text/html"), ("/in.html", "")])
def test_a_login_page_is_not_a_targets_data(web, tmp_path, place, label):
    page = 206, {"Content-Type": label, "Content-Range": "bytes 0-15/99"}, b"<html>".ljust(16)
    web.fault = lambda r: page if r.path == place else (302, {"Location": place})
    path = write_references(tmp_path, f"{web.url}/values")
    for read in (lambda: whole(opened(path), "t/0"), lambda: xb.open_zarr(path).t[:2].load()):
        with pytest.raises(StoreError, match="sends a page"):
            read()


def test_headers_do_not_follow_references_to_another_host(web, tmp_path):
    with serve(tmp_path) as other:
        write_references(tmp_path, f"{other.url}/values")
        web.fault = lambda r: (302, {"Location": other.url + r.path})
        store = opened(f"{web.url}/refs.json", {"headers": {"X-Key": "1"}})
        assert (len(whole(store, "t/0")), store.get("t/9")) == (16, None)
    assert [{"x-key" in r.headers for r in s.requests} for s in (web, other)] == [{True}, {False}]


def test_references_in_parquet_on_a_server(web, tmp_path):
    (tmp_path / "a.parq").mkdir()
    (tmp_path / "a.parq/.zmetadata").write_text(
        json.dumps({"metadata": METADATA, "record_size": 9})
    )
    store = opened(f"{web.url}/a.parq", {"remote_protocol": "http"})
    assert json.loads(whole(store, ".zgroup")) == METADATA[".zgroup"]


@pytest.mark.parametrize("name", ["a.json", "a.parq", "a.icechunk"])
def test_zarr_under_a_misleading_name(web, s3, tmp_path, name):
    DATA.to_zarr(tmp_path / name, zarr_format=2)
    check(f"{web.url}/{name}")
    for url, given in ((f"memory://{s3.name}-{name}", None), (f"{s3.url}/{name}", s3.options)):
        for _ in range(2):
            xb.to_zarr(DATA, url, mode="w", storage_options=given)
        check(url, storage_options=given)
