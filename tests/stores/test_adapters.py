"""What is particular to fsspec, Kerchunk, mappings and forks."""

import json
import multiprocessing
import pickle

import fsspec
import pytest
import zarr

from tests.stores.kinds import CountingStore, Maker, opened, whole, write_folder
from xr_backend.errors import CorruptDataError, StoreError, UnsupportedError
from xr_backend.stores.base import Absent

THROUGH_FSSPEC = {"block_size": 0}


def in_a_fork(function):
    """What the function returns or raises in a forked child, as text."""

    def run():
        try:
            sender.send(repr(function()))
        except Exception as error:
            sender.send(repr(error))

    receiver, sender = multiprocessing.Pipe(False)
    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    try:
        assert receiver.poll(20), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "kind", ["path", "zip", "zip_chained", "http", "s3fs", "mapper", "zarr_subclass", "s3", "gcs"]
)
def test_a_forked_child_reads_or_raises_at_once(request, kind):
    store = getattr(Maker({"zarr.json": b"data"}, request.getfixturevalue), kind)().open()
    assert whole(store, "zarr.json") == b"data"
    result = in_a_fork(lambda: whole(store, "zarr.json"))
    assert "'spawn'" in result if kind in ("s3", "gcs") else result == "b'data'"
    assert whole(store, "zarr.json") == b"data"


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("source", [{}, "memory://elsewhere", CountingStore()])
def test_another_process_cannot_write_into_its_copy_of_memory(source):
    store = opened(source, writable=True)
    assert "another process" in in_a_fork(lambda: store.put("k", [b"lost"]))


def test_a_pickled_dict_store_is_the_original_in_its_own_process():
    objects = {}
    store = opened(objects, writable=True)
    pickle.loads(pickle.dumps(store)).put("zarr.json", [b'{"zarr_format":3,"node_type":"group"}'])
    assert zarr.open_group(objects, mode="r").attrs.asdict() == {}


def test_a_subclass_is_asked_and_read_only_is_kept(tmp_path):
    source = CountingStore()
    with pytest.raises(Absent):
        whole(opened(source), "k")
    assert source.gets == 1
    with pytest.raises(UnsupportedError, match="opened read-only"):
        opened(zarr.storage.LocalStore(tmp_path, read_only=True), writable=True)


def test_fsspec_over_http_hides_no_failure(web, tmp_path):
    write_folder(tmp_path, {"k": b"0123456789"})
    web.ranges = "ignored"
    store = opened(web.url, THROUGH_FSSPEC, retries=1)
    assert store.open("k").read(2, 5) == b"234"
    assert store.folders("") is None
    with pytest.raises(Absent):
        store.open("nothing").read_tail(4)
    for web.status in (401, 503):
        web.fault = lambda _: web.status
        with pytest.raises(StoreError, match=str(web.status)):
            store.open("k").read_tail(4)


@pytest.mark.filterwarnings("ignore:fs .* was not created with")
@pytest.mark.parametrize("way", ["options", "chain", "mapper", "zarr"])
def test_references_to_a_server(web, tmp_path, way):
    references = {"a/0": [f"{web.url}/all", 2, 3], "a/1": [f"{web.url}/gone", 0, 3], "b": "inline"}
    path = tmp_path / "refs.json"
    write_folder(tmp_path, {"all": b"0123456789", path.name: json.dumps(references).encode()})
    options = {"fo": str(path), "asynchronous": True, "remote_options": {"asynchronous": True}}
    store = opened(
        *{
            "options": lambda: ("reference://", options),
            "chain": lambda: (f"reference::{path}",),
            "mapper": lambda: (fsspec.get_mapper("reference://", fo=str(path)),),
            "zarr": lambda: (zarr.storage.FsspecStore.from_url("reference://", options),),
        }[way]()
    )
    assert [whole(store, "a/0"), whole(store, "b"), store.folders("")] == [b"234", b"inline", ["a"]]
    with pytest.raises(Absent):
        whole(store, "a/2")
    with pytest.raises(StoreError):  # a lost file is not a hole
        whole(store, "a/1")
    web.ranges = "ignored"
    with pytest.raises(CorruptDataError, match="names 3 bytes"):
        whole(store, "a/0")


def test_remote_references_cannot_name_local_files(web, tmp_path):
    references = json.dumps({"a/0": [str(tmp_path / "mine"), 0, 4]}).encode()
    write_folder(tmp_path, {"mine": b"mine", "refs.json": references})
    options = {"fo": f"{web.url}/refs.json"}
    for given in (("reference://", options), (f"reference::{web.url}/refs.json",)):
        with pytest.raises(UnsupportedError, match="local file"):
            whole(opened(*given), "a/0")
    assert whole(opened("reference://", options | {"remote_protocol": "file"}), "a/0") == b"mine"


def test_generated_references_are_not_taken_for_holes(tmp_path):
    generator = {"key": "a/{{i}}", "url": "x", "dimensions": {"i": {"stop": 2}}}
    (path := tmp_path / "refs.json").write_text(json.dumps({"version": 1, "gen": [generator]}))
    with pytest.raises(UnsupportedError, match="'gen'"):
        whole(opened("reference://", {"fo": str(path)}), "a/0")
