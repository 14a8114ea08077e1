"""Passwords from a netrc file and cookies, as NASA Earthdata asks for them."""

import base64
import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.servers import certificate, serve
from tests.stores.kinds import opened, whole, write_folder
from xr_backend.errors import StoreError
from xr_backend.stores import logins

TRUST = {"client_kwargs": {"trust_env": True}}
BASIC = "Basic " + base64.b64encode(b"me:hunter2").decode()


@pytest.fixture(autouse=True)
def netrc(tmp_path, monkeypatch):
    write_folder(tmp_path, {"k": b"data", "signed/k": b"data"})
    logins._login.cache_clear()  # a port may be used again
    monkeypatch.setenv("NETRC", str(path := tmp_path / "passwords"))
    path.write_text("machine localhost login me password hunter2\ndefault login a password b\n")
    return path


def heard(server, header):
    return [request.headers[header] for request in server.requests if header in request.headers]


@pytest.fixture
def earthdata(web, tmp_path):
    """The data host sends strangers to the login host, and others to a signed URL."""
    with serve(tmp_path) as gate:
        site = SimpleNamespace(data=web, gate=gate, ticket="ticket=1")

        def data_host(request):
            if request.path == "/back":
                return 302, {"Location": "/k", "Set-Cookie": f"{site.ticket}; Path=/"}
            if request.path == "/k" and request.headers.get("cookie") == site.ticket:
                return 303, {"Location": "/signed/k?signature=1"}
            if request.path == "/k":
                return 302, {"Location": f"http://localhost:{gate.server_port}/authorize"}

        def login_host(request):
            if request.headers.get("authorization") != BASIC:
                return 401
            return 302, {"Location": f"{web.url}/back?code=1", "Set-Cookie": "gate=1"}

        web.fault, gate.fault = data_host, login_host
        yield site


def test_threads_and_copies_share_one_login(earthdata):
    earthdata.gate.latency = 0.05
    store = opened(earthdata.data.url, TRUST | {"headers": {"X-Key": "1"}})
    copies = [pickle.loads(pickle.dumps(store)) for _ in range(24)]
    for count in (1, 2):
        with ThreadPoolExecutor(12) as pool:
            assert set(pool.map(lambda copy: whole(copy, "k"), copies)) == {b"data"}
        assert len(earthdata.gate.requests) == count
        earthdata.ticket = "ticket=2"  # the first expires
    assert not heard(earthdata.data, "authorization") + heard(earthdata.gate, "x-key")
    assert len(heard(earthdata.data, "x-key")) == len(earthdata.data.requests)
    assert heard(earthdata.gate, "cookie") == ["gate=1"]
    assert set(heard(earthdata.data, "cookie")) == {"ticket=1", "ticket=2"}
    assert not [
        word for word in (b"hunter2", BASIC.encode(), b"ticket") if word in pickle.dumps(store)
    ]


def read(store):
    return whole(store, "k")


def test_a_worker_logs_in_by_itself(earthdata, netrc, client):
    def on_worker(store):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NETRC", str(netrc))
            return bytes(store.get("k"))

    store = opened(earthdata.data.url, TRUST)
    assert set(client.run(on_worker, store).values()) == {b"data"}
    assert len(earthdata.gate.requests) == 2


def test_the_netrc_file_is_used_only_on_request(earthdata):
    assert read(opened(earthdata.data.url, TRUST)) == b"data"
    with pytest.raises(StoreError, match=r"401.*trust_env"):
        read(opened(earthdata.data.url))


def test_the_file_at_home_and_what_outranks_it(web, netrc, monkeypatch):
    monkeypatch.delenv("NETRC")
    monkeypatch.setenv("HOME", str(netrc.parent))
    netrc.rename(netrc.with_name(".netrc"))
    url = f"http://localhost:{web.server_port}"
    read(opened(url, TRUST))
    read(opened(url, TRUST | {"headers": {"Authorization": "Bearer 1"}}))
    assert heard(web, "authorization") == [BASIC, "Bearer 1"]


def test_a_malformed_file_is_passed_over_and_not_quoted(web, netrc):
    netrc.write_text("machine localhost login me password my hunter2\n")
    with pytest.warns(RuntimeWarning, match="netrc format") as caught:
        assert read(opened(web.url, TRUST)) == b"data"
    assert "hunter2" not in str(caught[0].message)


@pytest.mark.parametrize("query", ["Signature=1", "a=1&X-Amz-Signature=1", "design=1"])
def test_no_password_goes_beside_a_signature(web, query):
    read(opened(f"http://localhost:{web.server_port}?{query}", TRUST))
    assert heard(web, "authorization") == [BASIC] * (query == "design=1")


def test_nothing_follows_from_https_to_http(web, tmp_path, netrc, monkeypatch):
    path, tls = certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    netrc.write_text("machine 127.0.0.1 login me password hunter2\n")
    with serve(tmp_path, tls) as secure:
        secure.fault = lambda _: (302, {"Location": f"{web.url}/k", "Set-Cookie": "a=1"})
        store = opened(secure.url, TRUST | {"headers": {"Cookie": "a=0; b=0"}})
        assert [read(store), read(store)] == [b"data"] * 2
    assert heard(secure, "authorization") == [BASIC] * 2
    assert heard(secure, "cookie") == ["a=0; b=0", "a=1; b=0"]
    assert not heard(web, "authorization") + heard(web, "cookie")


def test_redirects_that_are_no_login_run_side_by_side(web, tmp_path):
    with serve(write_folder(tmp_path / "cdn", {"1f2e": b"data"})) as cdn:
        web.fault, cdn.latency = lambda _: (302, {"Location": f"{cdn.url}/1f2e"}), 0.1
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(read, [opened(web.url)] * 8)) == {b"data"}
    assert (len(web.requests), cdn.most_in_flight > 1) == (8, True)


def test_a_ticket_for_each_request_is_no_login(web):
    def answer(request):
        if request.path == "/ticket":
            return 302, {"Location": "/k?ticket=1", "Set-Cookie": "balancer=1"}
        return None if "ticket=1" in request.target else (302, {"Location": "/ticket"})

    web.fault, web.latency = answer, 0.005
    with ThreadPoolExecutor(24) as pool:
        assert set(pool.map(read, [store := opened(web.url)] * 48)) == {b"data"}
    assert len(web.requests) <= 48 * 4
    assert not store.browser._login.expected
