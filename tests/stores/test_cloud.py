import gc
import gzip
import json

import fsspec
import obstore.store
import psutil
import pytest

from tests.stores.kinds import AZURE_KEY, azure_options, opened, whole, write_folder
from xr_backend.errors import StoreError, UnsupportedError
from xr_backend.stores import cloud_options
from xr_backend.stores.base import Absent, Changed
from xr_backend.stores.cloud_options import translate

ACCOUNT = {"type": "service_account"}
MAPPED = [
    ("s3://b/p", {"anon": True, "asynchronous": True}, {"skip_signature": True}),
    (
        "s3a://b/p",
        {"key": "k", "secret": "s", "token": "t", "requester_pays": True, "profile": None},
        {"access_key_id": "k", "secret_access_key": "s", "session_token": "t"}
        | {"request_payer": True},
    ),
    (
        "s3://b/p/",
        {"anon": True, "client_kwargs": {"endpoint_url": "e", "region_name": "r"}},
        {"skip_signature": True, "endpoint": "e", "region": "r"},
    ),
    ("gs://b/p", {"token": "anon"}, {"skip_signature": True}),
    ("gcs://b/p", {"token": ACCOUNT}, {"service_account_key": json.dumps(ACCOUNT)}),
    ("gs://b/p", {"token": __file__}, {"application_credentials": __file__}),
    ("az://b/p", {"account_name": "a", "sas_token": "s"}, {"account_name": "a", "sas_key": "s"}),
    (
        "abfss://b@a.dfs.core.windows.net/p",
        {"anon": True},
        {"account_name": "a", "skip_signature": True},
    ),
]


@pytest.mark.parametrize(("url", "given", "config"), MAPPED)
def test_common_options_are_translated(url, given, config):
    bucket, path = translate(url, given)
    assert (bucket.name, path, bucket.config) == ("b", "p", config)


@pytest.mark.parametrize(
    ("url", "given"),
    [
        ("s3://b", {"profile": "mine"}),
        ("s3://b", {"anon": True, "client_kwargs": {"verify": False}}),
        ("gs://b", {"token": "browser"}),
        ("az://b", {"credential": object()}),
        ("az://b", {"connection_string": "AccountName=a;EndpointSuffix=core.chinacloudapi.cn"}),
    ],
)
def test_other_options_are_left_to_fsspec(url, given):
    assert translate(url, given) is None


def test_credentials_that_only_fsspec_finds(tmp_path, monkeypatch):
    assert translate("s3://b", {}) is not None
    (tmp_path / "credentials").touch()
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    assert translate("s3://b", {}) is None
    assert translate("s3://b", {"anon": True}) is not None
    monkeypatch.setattr(cloud_options, "find_spec", lambda name: None)
    assert translate("s3://b", {}) is not None


def test_fsspecs_configuration_applies(s3, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", s3.options)
    assert translate(s3.url, {})[0].config["endpoint"] == s3.endpoint


def test_an_unknown_protocol():
    with pytest.raises(UnsupportedError, match="nosuch"):
        opened("nosuch://place")


def test_a_given_endpoint_beats_the_environment(s3, web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", web.url)
    s3.put("k", b"right")
    assert whole(opened(s3.url, s3.options), "k") == b"right"


@pytest.mark.parametrize("more", [{}, {"default_block_size": 2**23}], ids=["obstore", "s3fs"])
def test_a_listing_of_more_than_one_page(s3, more):
    names = [f"v{n:04}" for n in range(1010)]
    for name in names:
        s3.put(f"s/{name}/zarr.json", b"")
    store = opened(f"{s3.url}/s", s3.options | more)
    assert store.folders("") == names
    assert sorted(store.keys()) == [f"{name}/zarr.json" for name in names]


def test_a_remembered_version_is_checked_by_the_server(s3):
    store = opened(s3.url, s3.options, writable=True)
    store.put("k", [b"old bytes"])
    (first := store.open("k")).stat()
    assert store.open("k", first.version).read(0, 3) == b"old"
    store.put("k", [b"new bytes"])
    with pytest.raises(Changed):
        store.open("k", first.version).read(0, 3)


def test_writing_to_a_bucket_that_does_not_exist(s3):
    with pytest.raises(StoreError, match="does not exist"):
        opened("s3://no-such-bucket/s", s3.options, writable=True).put("k", [b"1"])


def test_the_region_is_found(web, tmp_path):
    def elsewhere(request):
        if "/eu-west-9/" not in request.headers.get("authorization", ""):
            return 301, {"x-amz-bucket-region": "eu-west-9"}

    write_folder(tmp_path, {"b/k": b"found"})
    web.fault = elsewhere
    store = opened("s3://b", {"key": "k", "secret": "s", "endpoint_url": web.url})
    assert whole(store, "k") == b"found"


@pytest.mark.parametrize("ask", [lambda reader: reader.stat(), lambda reader: reader.read_all(9)])
def test_a_region_that_needs_opting_in_is_found(web, tmp_path, ask):
    def elsewhere(request):
        if "/ap-east-1/" not in request.headers.get("authorization", ""):
            code = b"<Error><Code>IllegalLocationConstraintException</Code><Message>"
            return 400, {}, code + b"The ap-east-1 location constraint is incompatible for the"

    write_folder(tmp_path, {f"{tmp_path.name}/k": b"found"})
    web.fault = elsewhere
    options = {"key": "k", "secret": "s", "endpoint_url": web.url}
    ask(reader := opened(f"s3://{tmp_path.name}", options).open("k"))
    assert reader.size == 5


AWS_CONFIG = """
[default]
endpoint_url = http://127.0.0.1:1
[profile lab]
endpoint_url = http://127.0.0.1:1
services = local
[profile plain]
endpoint_url = http://127.0.0.1:1
ignore_configured_endpoint_urls = True
[services local]
sts =
  endpoint_url = http://127.0.0.1:9
s3 =
  endpoint_url = http://127.0.0.1:2
"""


@pytest.mark.parametrize(
    ("variables", "port"),
    [
        ({}, 1),
        ({"PROFILE": "lab"}, 2),
        ({"PROFILE": "lab", "ENDPOINT_URL": "http://127.0.0.1:3"}, 3),
        ({"ENDPOINT_URL": "http://127.0.0.1:3", "ENDPOINT_URL_S3": "http://127.0.0.1:4"}, 4),
        ({"PROFILE": "plain"}, None),
        ({"IGNORE_CONFIGURED_ENDPOINT_URLS": "true", "ENDPOINT_URL": "http://127.0.0.1:3"}, None),
    ],
)
def test_the_configured_endpoint(tmp_path, monkeypatch, variables, port):
    """No request is made."""
    (tmp_path / "config").write_text(AWS_CONFIG)
    for name, value in (variables | {"CONFIG_FILE": str(tmp_path / "config")}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    expected = f"http://127.0.0.1:{port}" if port else "https://s3.us-east-1.amazonaws.com"
    assert opened("s3://b", {"anon": True})._endpoint() == expected


def test_a_profiles_endpoint_and_region_are_used(web, tmp_path, monkeypatch):
    config = f"[default]\nendpoint_url = {web.url}\nregion = lab-1\n"
    write_folder(tmp_path, {"b/k": b"1", "config": config.encode()})
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    store = opened("s3://b", {"key": "k", "secret": "s"})
    assert store._endpoint() == web.url
    assert whole(store, "k") == b"1"
    assert "/lab-1/" in web.requests[0].headers["authorization"]
    (tmp_path / "config").write_text("[default]\nservices = none")
    with pytest.raises(StoreError, match="endpoint_url"):
        opened("s3://b", {"anon": True})


@pytest.mark.parametrize(
    "start", [b"\xef\xbb\xbf[default]", b"a=1\n# caf\xe9\n[default]", b"[default]\ncli_pager\n= 1"]
)
def test_an_untidy_aws_file_is_read(tmp_path, monkeypatch, start):
    (tmp_path / "config").write_bytes(start + b"\nendpoint_url = http://127.0.0.1:1 # mine")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert opened("s3://b", {"anon": True})._endpoint() == "http://127.0.0.1:1"


@pytest.mark.parametrize("protocol", ["gs", "http"])
def test_objects_that_google_keeps_gzipped(web, tmp_path, protocol):
    data = bytes(range(100)) * 100
    write_folder(tmp_path, {"b/k": gzip.compress(data)})

    def transcode(request):
        web.chunked = "gzip" not in request.headers.get("accept-encoding", "")
        headers = {"ETag": 'W/"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        return (200, headers, data) if web.chunked else None

    web.fault, web.encoding = transcode, "stored gzip"
    options = {"token": "anon", "endpoint_url": web.url}
    store = opened("gs://b", options) if protocol == "gs" else opened(f"{web.url}/b")
    assert whole(store, "k") == data
    assert store.open("k").read_tail(7) == data[-7:]
    assert [store.open("k").read(at, at + 5) for at in (5, 9005)] == [data[5:10]] * 2
    assert store.open("k").read_all(len(data) - 1) is None
    plain = {"skip_signature": True, "client_options": {"allow_http": True}}
    with pytest.raises(StoreError, match="gs:// or https://"):
        whole(opened(obstore.store.GCSStore("b", base_url=web.url, **plain)), "k")


@pytest.mark.parametrize("protocol", ["s3", "http"])
def test_a_socks_proxy_is_refused(web, monkeypatch, protocol):
    monkeypatch.setenv("http_proxy", web.url.replace("http://", "socks5h://me:hunter2@"))
    options = {"anon": True, "endpoint_url": web.url}
    given = ("s3://b", options) if protocol == "s3" else (web.url,)
    with monkeypatch.context() as patch:
        patch.setenv("no_proxy", "10.0.0.0/8")
        patch.delenv("NO_PROXY")
        with pytest.raises(UnsupportedError, match="http_proxy names a socks5h proxy"):
            opened(*given).get("k")
    assert web.connections == 0
    assert opened(*given).get("k") is None
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "localhost, 127.0.0.0/8")
    assert opened(*given).get("k") is None


def test_forbidden_is_not_absent_unless_declared(web):
    web.fault = lambda _: 403
    options = {"anon": True, "endpoint_url": web.url}
    with pytest.raises(StoreError, match="forbidden_is_missing"):
        whole(opened("s3://b", options), "k")
    with pytest.raises(Absent):
        whole(opened("s3://b", options, forbidden_is_missing=True), "k")
    assert opened("s3://b", options).folders("") is None


def test_azure_is_never_asked_for_a_suffix(web, tmp_path):
    write_folder(tmp_path, {"b/k": b"0123456789"})
    assert opened("az://b", azure_options(web)).open("k").read_tail(3) == b"789"
    assert [request.headers.get("range") for request in web.requests] == [None, "bytes=7-9"]
    assert AZURE_KEY not in repr(web.requests)


def test_many_opens_share_a_connection(web, tmp_path):
    write_folder(tmp_path, {"b/k": b"1"})
    options = {"anon": True, "endpoint_url": web.url}
    whole(opened("s3://b", options), "k")
    gc.collect()
    before = psutil.Process().num_fds()
    stores = [opened("s3://b", options) for _ in range(1000)]
    assert {whole(store, "k") for store in stores} == {b"1"}
    assert psutil.Process().num_fds() <= before + 8
    assert web.connections < 50
