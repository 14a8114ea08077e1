import gc
import gzip
import os
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.servers import certificate, serve
from tests.stores.kinds import opened, whole, write_folder
from xr_backend.errors import StoreError, UnsupportedError
from xr_backend.stores import connections, retry
from xr_backend.stores.base import Absent, Changed

DATA = random.Random(2).randbytes(20_000)
QUIRKS = [
    {"ranges": "ignored"},
    {"ranges": "ignored", "chunked": True},
    {"ranges": "suffix ignored"},
    {"ranges": "suffix refused"},
    {"ranges": "capped"},
    {"ranges": "no total"},
    {"etags": "weak"},
    {"etags": "none"},
    {"chunked": True},
    {"encoding": "gzip"},
    {"encoding": "gzip", "ranges": "ignored", "chunked": True},
    {"encoding": "aws-chunked"},
]


@pytest.fixture(autouse=True)
def objects(tmp_path):
    write_folder(tmp_path, {"k": DATA, "empty": b""})


@pytest.mark.parametrize("quirk", QUIRKS, ids=str)
def test_servers_with_quirks(web, quirk):
    vars(web).update(quirk)
    store = opened(web.url)
    for _ in range(3):  # the store learns from each round
        with store.open("k") as reader:
            assert reader.read_tail(4000) == DATA[-4000:]
            assert reader.read(100, 9000) == DATA[100:9000]
        with store.open("k") as reader:
            assert reader.read(19_000, 30_000) == DATA[19_000:]
            assert reader.size == len(DATA)
        with store.open("empty") as reader:
            assert reader.read_tail(10) == b""
        assert whole(store, "k") == DATA


def test_a_server_that_ignores_ranges_sends_an_object_once(web):
    web.ranges = "ignored"
    with opened(web.url).open("k") as reader:
        assert [reader.read_tail(5), reader.read(5, 9)] == [DATA[-5:], DATA[5:9]]
    assert len(web.requests) == 1
    with opened(web.url, memory_bytes=1000).open("k") as reader:  # too long to keep
        assert [reader.read_tail(5), reader.read(5, 9)] == [DATA[-5:], DATA[5:9]]


def test_a_range_is_one_request_into_the_callers_memory(web):
    memory, faults = memoryview(bytearray(50)), iter(["short"])
    web.fault = lambda _: next(faults, None)
    lend = iter([memory])
    with opened(web.url).open("k") as reader:
        assert reader.read(10, 60, lambda _: next(lend)).obj is memory.obj
    assert memory == DATA[10:60]
    assert [request.headers["range"] for request in web.requests] == ["bytes=10-59"] * 2


def test_the_callers_memory_is_not_kept(web):
    memory = memoryview(bytearray(len(DATA)))
    with opened(web.url).open("k") as reader:
        reader.read(0, len(DATA), lambda _: memory)
        memory[:4] = b"mine"
        assert reader.read(0, 4) == DATA[:4]


def test_a_reply_for_another_range_is_never_used(web):
    web.fault = lambda _: (206, {"Content-Range": "bytes 15-24/20000"}, DATA[15:25])
    with pytest.raises(StoreError, match="does not hold byte 10"):
        opened(web.url).open("k").read(10, 20)


def test_an_encoded_body_is_bounded(web):
    web.fault = lambda _: (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(2**24), 1))
    reader = opened(web.url).open("k")
    assert reader.read_all(1000) is None
    assert 1000 < reader.size <= 2**21
    web.fault = lambda _: (200, {"Content-Encoding": "gzip"}, b"not gzip at all")
    with pytest.raises(StoreError, match="Content-Encoding"):
        whole(opened(web.url), "k")
    web.fault = lambda _: (200, {"Content-Encoding": "compress"}, b"...")
    with pytest.raises(UnsupportedError, match="Content-Encoding"):
        whole(opened(web.url), "k")


@pytest.mark.parametrize("etags", ["strong", "weak", "none"])
@pytest.mark.parametrize("new", [DATA[::-1], DATA[:50], None], ids=["same size", "cut", "gone"])
def test_a_replaced_object_is_noticed(web, tmp_path, etags, new):

    web.etags = etags
    os.utime(tmp_path / "k", (1000, 1000))
    store = opened(web.url)
    first = store.open("k")
    first.read_tail(16)
    assert (first.version is not None) == (etags == "strong")
    (tmp_path / "k").unlink()
    if new:
        (tmp_path / "k").write_bytes(new)
    with pytest.raises(Changed):
        first.read(100, 200)
    if first.version:
        with pytest.raises(Changed):
            store.open("k", first.version).stat()


@pytest.mark.parametrize("status", [204, 400, 401, 403, 405, 410, 501])
def test_only_not_found_is_absent(web, status):
    web.fault = lambda _: status
    with pytest.raises(StoreError, match=str(status)):
        whole(opened(web.url), "k")
    assert len(web.requests) == 1


def test_forbidden_may_be_declared_missing(web):
    web.fault = lambda _: 403
    with pytest.raises(Absent):
        whole(opened(web.url, forbidden_is_missing=True), "k")


def test_retry_after_is_followed_within_the_deadline(web, monkeypatch):
    pauses = []
    monkeypatch.setattr(retry, "_sleep", pauses.append)
    waits = iter(["7", "99999", "Thu, 01 Jan 2099 00:00:00 GMT", "soon"])
    web.fault = lambda _: (wait := next(waits, None)) and (429, {"Retry-After": wait})
    assert whole(opened(web.url, deadline=90), "k") == DATA
    assert pauses[:3] == [7, 30, 30]
    assert pauses[3] < 1


def test_a_read_that_is_no_longer_wanted_stops_waiting(web, monkeypatch):
    def stop():
        raise KeyboardInterrupt

    web.fault = lambda _: 503
    monkeypatch.setattr(retry, "check_interrupt", stop)
    with pytest.raises(KeyboardInterrupt):
        whole(opened(web.url), "k")
    assert len(web.requests) == 1


def test_a_host_that_never_answered_is_soon_given_up(monkeypatch):
    monkeypatch.setattr(connections, "_reached", set())  # an earlier server may have had the port
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(StoreError, match="after 4 attempts"):
            whole(opened(f"http://127.0.0.1:{closed.getsockname()[1]}"), "k")


def test_credentials_reach_their_own_host_only(web, tmp_path):
    with serve(tmp_path) as other:
        moves = {"/a/k": "/b/k", "/b/k": f"{other.url}/k"}
        web.fault = lambda request: (302, {"Location": moves[request.path]})
        url = web.url.replace("//", "//me:p%40ss@") + "/a?sig=1"
        store = opened(url, {"client_kwargs": {"headers": {"X-Key": "2"}}})
        assert store.open("k").read(1, 5) == DATA[1:5]
    assert web.requests[0].target == "/a/k?sig=1"
    for request in web.requests:
        assert request.headers["authorization"] == "Basic bWU6cEBzcw=="
        assert request.headers["x-key"] == "2"
    assert other.requests[0].headers.keys().isdisjoint({"authorization", "x-key"})


@pytest.mark.parametrize("location", ["/k", "file:///k"])
def test_redirects_that_lead_nowhere(web, location):
    web.fault = lambda _: (301, {"Location": location})
    with pytest.raises(StoreError, match="leads nowhere"):
        whole(opened(web.url), "k")


def test_a_proxy_is_used(web, tmp_path, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serve(tmp_path) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:pw@"))
        assert whole(opened(web.url), "k") == DATA
    assert (proxy.requests[0].target, web.requests) == (f"{web.url}/k", [])
    assert proxy.requests[0].headers["proxy-authorization"] == "Basic bWU6cHc="


def test_https_checks_the_certificate(tmp_path, monkeypatch):
    path, tls = certificate(tmp_path)
    with serve(tmp_path, tls) as server:
        with pytest.raises(StoreError, match="SSL_CERT_FILE"):
            whole(opened(server.url), "k")
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        assert opened(server.url).open("k").read(5, 19_000) == DATA[5:19_000]


def test_an_index_page_lists_folders(web, tmp_path):
    write_folder(tmp_path, {"s/a b/x": b"", "s/c&d/x": b"", "s/zarr.json": b""})
    web.index_pages = True
    assert opened(f"{web.url}/s").folders("") == ["a b", "c&d"]
    web.fault = lambda _: (200, {"Content-Type": "text/html"}, b'<a href="about/">Welcome</a>')
    assert opened(f"{web.url}/s").folders("") is None


def test_requests_in_flight_are_many_and_bounded(web):
    web.latency = 0.05
    store = opened(web.url, concurrency=12)
    with ThreadPoolExecutor(40) as pool:
        assert set(pool.map(lambda _: whole(store, "k"), range(60))) == {DATA}
    assert 6 < web.most_in_flight <= web.connections <= 12


def lasting(count):
    """The least of a few counts: a leak stays, and what a cluster's threads open soon goes."""
    return min(time.sleep(0.02) or count() for _ in range(5))


def test_one_connection_serves_a_thousand_opens(web):
    gc.collect()
    before = psutil.Process().num_fds(), threading.active_count()
    stores = [opened(f"{web.url}/?n={n}") for n in range(1000)]
    for n, store in enumerate(stores):
        if n % 2:
            assert whole(store, "empty") == b""
        else:
            with pytest.raises(Absent):
                whole(store, "nothing")
    assert web.connections == 1
    assert lasting(psutil.Process().num_fds) <= before[0] + 2
    assert lasting(threading.active_count) <= before[1] + 1
