import pickle
import random
import zipfile

import pytest

from tests.stores.kinds import opened, whole, write_zip
from xr_backend.errors import CorruptDataError, LimitError, UnsupportedError, XrBackendError
from xr_backend.runtime.options import Limits, Options
from xr_backend.stores.base import Absent, Changed
from xr_backend.stores.resolve import open_store

OBJECTS = {"zarr.json": b"{}", "g/zarr.json": b"[]", "g/c/0": bytes(range(200))}


def test_entries_that_point_outside_are_not_there(tmp_path):
    odd = dict.fromkeys(["../up/x", "/root/x", "g/../../x", "..\\up\\x", "folder/"], b"")
    store = opened(write_zip(tmp_path / "a.zip", OBJECTS | odd))
    assert sorted(store.keys()) == sorted(OBJECTS)
    assert store.folders("") == ["g"]


def test_a_path_into_a_zip_file_of_any_name(tmp_path):
    write_zip(tmp_path / "a.ozx", OBJECTS, prefix="./")
    assert whole(opened(tmp_path / "a.ozx" / "g"), "zarr.json") == b"[]"


def test_the_last_entry_of_a_name_counts_even_after_opening(tmp_path):
    store = opened(write_zip(tmp_path / "a.zip", OBJECTS))
    assert whole(store, "zarr.json") == b"{}"
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as file, pytest.warns(UserWarning, match="Dupl"):
        file.writestr("zarr.json", b"newer")
    assert whole(store, "zarr.json") == b"newer"


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_damage_never_gives_other_bytes(tmp_path, compression):
    good, rng = write_zip(tmp_path / "a.zip", OBJECTS, compression).read_bytes(), random.Random(0)
    errors = 0
    for at in range(len(good)):
        bad = bytearray(good)
        bad[at] ^= 1 << rng.randrange(8)
        (tmp_path / "a.zip").write_bytes(bad)
        try:
            assert whole(opened(tmp_path / "a.zip"), "g/c/0") == OBJECTS["g/c/0"]
        except XrBackendError:
            errors += 1
        except Absent:
            assert at >= good.index(b"PK\1\2")  # the directory has no checksum
    assert errors > 200
    (tmp_path / "a.zip").write_bytes(good[:-30])
    with pytest.raises(CorruptDataError, match="not a whole zip file"):
        whole(opened(tmp_path / "a.zip"), "g/c/0")


def test_a_damaged_name_cannot_stand_for_another_entry(tmp_path):
    data = write_zip(tmp_path / "a.zip", OBJECTS | {"g/c/1": b"other"}).read_bytes()
    (tmp_path / "a.zip").write_bytes(b"g/c/0".join(data.rsplit(b"g/c/1", 1)))
    with pytest.raises(CorruptDataError, match="damaged"):
        whole(opened(tmp_path / "a.zip"), "g/c/0")


@pytest.mark.parametrize("protocol", ["http", "s3"])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_entry_on_a_server_costs_one_request(web, tmp_path, protocol, compression):
    objects = OBJECTS | {f"g/c/{n}": bytes([n]) * 900 for n in range(1, 6)}
    (tmp_path / "b").mkdir()
    write_zip(tmp_path / "b/a.zip", objects, compression)
    bucket = "s3://b/a.zip", {"anon": True, "endpoint_url": web.url}
    pickled = pickle.dumps(opened(*bucket) if protocol == "s3" else opened(f"{web.url}/b/a.zip"))
    pickle.loads(pickled).get("zarr.json")
    web.requests.clear()
    assert {key: pickle.loads(pickled).get(key) for key in objects} == objects
    assert pickle.loads(pickled).get("g/c/9") is None
    assert len(web.requests) == len(objects) + 1


def test_entries_far_from_their_header(web, tmp_path):
    data = random.Random(0).randbytes(300_000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as file:
        file.writestr("shard", data)
        (padded := zipfile.ZipInfo("padded")).extra = b"\xff\xff\x00\x10" + bytes(4096)
        file.writestr(padded, b"aligned")
        padded.extra = b""  # only its own header has the padding
    store = opened(f"{web.url}/a.zip")
    assert whole(store, "padded") == b"aligned"
    assert store.open("shard").read_tail(9) == data[-9:]
    assert sum(request.sent for request in web.requests) < 2000


@pytest.mark.parametrize("etags", ["strong", "none"])
@pytest.mark.parametrize("ask", [lambda reader: reader.stat(), lambda reader: reader.read(0, 9)])
def test_a_zip_file_that_is_replaced_on_its_server(web, tmp_path, etags, ask):
    web.etags = etags
    write_zip(tmp_path / "a.zip", OBJECTS)
    store = opened(f"{web.url}/a.zip")
    assert store.get("g/c/1") is None
    write_zip(tmp_path / "a.zip", {"g/c/1": b"added"} | OBJECTS)
    assert store.get("g/c/1") == b"added"
    write_zip(tmp_path / "a.zip", OBJECTS | {"g/c/0": b"new"})
    with pytest.raises(Changed):
        ask(store.open("g/c/0"))
    assert store.get("g/c/0") == b"new"


def test_refusals(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"zarr.json": bytes(10**6)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(LimitError, match="chunk_bytes"):
        whole(open_store(path, Options(limits=Limits(chunk_bytes=1000))), "zarr.json")
    with pytest.raises(UnsupportedError, match="zip::"):
        whole(opened(write_zip(path, OBJECTS, zipfile.ZIP_BZIP2)), "zarr.json")
    with pytest.raises(UnsupportedError, match="Write a folder"):
        opened(tmp_path / "new.zip", writable=True)
