"""What base.py promises, for every kind of store."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stores.kinds import KINDS, Maker, whole
from xr_backend.errors import UnsupportedError
from xr_backend.stores.base import Absent, Changed

DATA = random.Random(0).randbytes(3 * 4096 + 123)
ODD = "é #1?%41+&[x]*"
OBJECTS = {"zarr.json": b"{}", "t/c/0/0": DATA, "t/empty": b"", f"{ODD}/zarr.json": b"odd"}
OUTSIDE = ["../a store too/zarr.json", "t/../../x", "/etc/x", "t//x", "./x", "x\0", "", ".."]


@pytest.fixture(params=KINDS)
def source(request):
    return getattr(Maker(OBJECTS, request.getfixturevalue), request.param)()


def test_reading(source):
    store = source.open()
    assert {key: whole(store, key) for key in OBJECTS} == OBJECTS
    end = len(DATA)
    spans = [(1, 4097), (4096, 8192), (end - 1, end + 50), (end, end + 5), (7, 7), (0, end)]
    with store.open("t/c/0/0") as reader, ThreadPoolExecutor(3) as pool:
        assert reader.read_tail(100) == DATA[-100:]
        assert reader.size == end
        parts = list(pool.map(lambda span: reader.read(*span), spans))
    assert parts == [DATA[start:stop] for start, stop in spans]
    for key, ask, expected in [
        ("t/c/0/0", lambda reader: reader.read(end + 1, end + 9), b""),
        ("zarr.json", lambda reader: reader.read_tail(100), b"{}"),
        ("t/empty", lambda reader: reader.read_tail(4), b""),
        ("t/empty", lambda reader: reader.read(0, 4), b""),
    ]:
        with store.open(key) as reader:
            assert ask(reader) == expected
    with store.open("t/c/0/0") as reader:
        assert reader.read_all(end - 1) is None
        assert reader.size >= end
    for method, arguments in [
        ("read_all", [9]),
        ("read", [0, 9]),
        ("read_tail", [9]),
        ("stat", []),
    ]:
        with pytest.raises(Absent), store.open("t/c/9") as reader:
            getattr(reader, method)(*arguments)
    for key in OUTSIDE:
        with pytest.raises(UnsupportedError, match="inside the store"):
            store.open(key)
    copy = pickle.loads(pickle.dumps(store))
    assert (copy.identity, whole(copy, "t/c/0/0")) == (store.identity, DATA)
    assert "dummy-" not in f"{store!r} {store.name} {store.identity}"
    if source.lists:
        assert store.folders("") == ["t", ODD]
        assert store.folders("t/c") == ["0"]
        assert store.folders("nothing") == []
        assert sorted(store.keys()) == sorted(OBJECTS)
        assert sorted(store.keys("t")) == ["t/c/0/0", "t/empty"]
    elif source.lists is False:
        assert store.folders("") is None


def test_writing(source):
    if source.writes is None:
        pytest.skip("the test server only serves")
    if not source.writes:
        for refused in (lambda: source.open(writable=True), lambda: source.open().put("k", [b""])):
            with pytest.raises(UnsupportedError, match="Cannot write to"):
                refused()
        return
    store = source.open(writable=True)
    with store.open("t/c/0/0") as reader:
        assert reader.read_tail(8) == DATA[-8:]
        store.put("t/c/0/0", [b"new", memoryview(DATA), bytearray(b"!")])
        try:
            start = reader.read(0, 8)
        except Changed:
            start = None
        assert start is None or start == DATA[:8]
    store.put(f"tt/{ODD}", [])
    store.delete(f"{ODD}/zarr.json")
    store.delete("never/there")
    again = source.open()
    assert whole(again, "t/c/0/0") == b"new" + DATA + b"!"
    store.delete_tree("t")
    assert sorted(again.keys()) == [f"tt/{ODD}", "zarr.json"]
    for change in (lambda key: store.put(key, [b""]), store.delete, store.delete_tree):
        with pytest.raises(UnsupportedError, match="inside the store"):
            change(OUTSIDE[0])
    store.delete_tree("")
    assert list(again.keys()) == []
