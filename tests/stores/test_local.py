import errno
import mmap
import os
import random
import subprocess
import sys
import warnings
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.stores.kinds import opened, whole, write_folder
from xr_backend.errors import NotFoundError, StoreError
from xr_backend.stores import files, modes
from xr_backend.stores.base import Changed

MODES = ["buffered", "mmap", "direct"]
SIZES = [1, 511, 4096, 4097, 3 * 4096 + 700]
DATA = random.Random(1).randbytes(max(SIZES))
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("files"), {str(n): DATA[:n] for n in SIZES})


def held_open(folder):
    """Only the files in `folder`: other threads, such as a cluster's, open files of their own."""
    return [file.path for file in psutil.Process().open_files() if Path(file.path).parent == folder]


@pytest.mark.filterwarnings("ignore:.*refuses io='direct'")
@pytest.mark.parametrize("io", MODES)
@given(st.sampled_from(SIZES), st.integers(0, 14000), st.integers(0, 9000), st.booleans())
def test_any_range_in_any_mode(folder, io, size, start, count, own_memory):
    asked = []

    def allocate(size):
        asked.append(size)
        return memoryview(mmap.mmap(-1, size))

    start %= size + 2
    with opened(folder, io=io).open(str(size)) as reader:
        data = reader.read(start, start + count, allocate if own_memory else None)
    assert data == DATA[:size][start : start + count]
    assert len(asked) <= 1


def test_mmap_makes_no_copy_and_lets_go(folder):
    with opened(folder, io="mmap").open("4097") as reader:
        assert held_open(folder)
        data = reader.read(5, 4097, allocate=pytest.fail)
    assert isinstance(data.obj, mmap.mmap)
    assert data.readonly
    del data
    assert not held_open(folder)


@linux
def test_direct_sets_the_flag_and_aligns(folder, monkeypatch):
    import fcntl

    calls = []

    def spy(fd, buffers, offset):
        calls.append((bool(fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_DIRECT), offset, len(buffers[0])))
        return os.preadv(fd, buffers, offset)

    monkeypatch.setattr(files, "_preadv", spy)
    with warnings.catch_warnings(action="ignore"), opened(folder, io="direct").open("4097") as file:
        assert file.read(4095, 4097) == DATA[4095:4097]
    if os.stat(folder).st_dev in modes._refusing:
        pytest.skip("this file system refuses O_DIRECT")
    assert calls == [(True, 0, max(8192, mmap.PAGESIZE))]


@linux
@pytest.mark.parametrize("when", ["open", "read"])
def test_direct_warns_once_where_it_is_refused(folder, monkeypatch, when):
    import fcntl

    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    def read(fd, *arguments):
        direct = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_DIRECT
        return refuse() if direct else os.preadv(fd, *arguments)

    monkeypatch.setattr(modes, "_refusing", {})
    if when == "open":
        monkeypatch.setattr(modes, "_bypass_cache", refuse)
    monkeypatch.setattr(files, "_preadv", read)
    with pytest.warns(RuntimeWarning, match="refuses io='direct'") as caught:
        assert [whole(opened(folder, io="direct"), str(n)) for n in SIZES] == [
            DATA[:n] for n in SIZES
        ]
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore:.*refuses io='direct'")
@pytest.mark.parametrize("io", MODES)
def test_a_file_written_in_place_is_noticed(tmp_path, io):
    store = opened(write_folder(tmp_path, {"k": DATA}), io=io)
    with store.open("k") as reader:
        assert reader.version is None  # too fresh for its timestamps to be trusted
    os.utime(tmp_path / "k", (1000, 1000))
    with store.open("k") as reader:
        reader.read(0, 5)
        (tmp_path / "k").write_bytes(DATA[:100])
        with pytest.raises(Changed):
            reader.read(5000, 6000)
    with pytest.raises(Changed):
        store.open("k", reader.version)


@pytest.mark.parametrize("name", ["run#2", "run?a=1", "run;2", "run::2", "run%32", "run[2]*"])
def test_a_path_is_literal(tmp_path, monkeypatch, name):
    write_folder(tmp_path, {"run/k": b"wrong", "run2/k": b"wrong", f"{name}/k": b"right"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / name
    for source in (name, path, bytes(path), f"~/{name}", f"file://{path}", path.as_uri()):
        assert whole(opened(source), "k") == b"right"


def test_what_is_not_a_store(tmp_path):
    write_folder(tmp_path, {"a.nc": b"CDF", "s/folder/x": b""})
    with pytest.raises(NotFoundError, match="does not exist"):
        opened(tmp_path / "nothing")
    with pytest.raises(NotFoundError, match="is a file"):
        opened(tmp_path / "a.nc", writable=True)
    with pytest.raises(TypeError, match="only to a URL"):
        opened(tmp_path, {"anon": True})
    with pytest.raises(ValueError, match="not a store"):
        opened(3)
    os.mkfifo(tmp_path / "s/pipe")
    os.symlink("gone", tmp_path / "s/link")
    for key in ("folder", "pipe", "link"):
        with pytest.raises(StoreError):
            opened(tmp_path / "s").open(key)


def test_a_new_folder_appears_with_the_first_object(tmp_path):
    store = opened(tmp_path / "new/store", writable=True)
    store.delete_tree("")
    assert (list(store.keys()), os.listdir(tmp_path)) == ([], [])
    store.put("a/b", [b"1", b"2"])
    assert (tmp_path / "new/store/a/b").read_bytes() == b"12"


def test_a_write_that_runs_out_of_room_leaves_the_old_object(tmp_path):
    program = """if True:
        import resource, sys
        from xr_backend.errors import StoreError
        from xr_backend.stores.local import LocalStore
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for size in (2000, 2**20):
            try:
                LocalStore(sys.argv[1]).put("k", [bytes(size)])
            except StoreError as error:
                print(error.errno)
    """
    write_folder(tmp_path, {"k": b"old"})
    printed = subprocess.check_output([sys.executable, "-Bc", program, tmp_path], text=True)
    assert printed.split() == [str(errno.EFBIG)] * 2
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"k": b"old"}


def test_links_are_read_through_but_never_deleted_through(tmp_path):
    write_folder(tmp_path, {"elsewhere/k": b"kept", "store/a/k": b"1"})
    for link in ("store/link", "store/a/link"):
        os.symlink(tmp_path / "elsewhere", tmp_path / link)
    os.symlink(tmp_path / "store", tmp_path / "store/a/loop")
    store = opened(tmp_path / "store")
    assert sorted(store.keys()) == ["a/k", "a/link/k", "link/k"]
    store.delete_tree("link")
    store.delete_tree("")
    assert os.listdir(tmp_path / "store") == []
    assert (tmp_path / "elsewhere/k").read_bytes() == b"kept"


@pytest.mark.filterwarnings("ignore:.*refuses io='direct'")
@pytest.mark.parametrize("io", MODES)
def test_descriptors_stay_bounded(folder, io):
    stores = [opened(folder, io=io) for _ in range(1000)]
    assert {whole(store, "1") for store in stores} == {DATA[:1]}
    assert not held_open(folder)
