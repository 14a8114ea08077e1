"""Credentials that are given outright are never mixed with those that lie around."""

import json
from types import SimpleNamespace

import fsspec
import pytest

from tests.stores.kinds import AZURE_KEY, opened, whole, write_folder
from xr_backend.errors import UnsupportedError
from xr_backend.stores import cloud_options

OTHER = "c29tZW9uZWVsc2Vz"  # valid as base64, which an Azure key must be
NO_OAUTH = {"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": True}


@pytest.fixture(autouse=True)
def bucket(tmp_path):
    write_folder(tmp_path, {"b/k": b"data"})


@pytest.fixture
def without_gcsfs(monkeypatch):
    monkeypatch.setattr(cloud_options, "find_spec", lambda name: None)


@pytest.mark.parametrize("token", [None, "mine"])
@pytest.mark.parametrize("variable", ["AWS_SESSION_TOKEN", "AWS_TOKEN"])
def test_s3(web, monkeypatch, variable, token):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", variable):
        monkeypatch.setenv(name, OTHER)
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"token": OTHER, "endpoint_url": web.url})
    options = {"key": "my-key", "secret": "s", "endpoint_url": web.url}
    assert whole(opened("s3://b", options | ({"token": token} if token else {})), "k") == b"data"
    (request,) = web.requests
    assert "Credential=my-key/" in request.headers["authorization"]
    assert request.headers.get("x-amz-security-token") == token


def test_the_second_look_at_a_bare_404_is_signed_too(web, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", OTHER)
    assert (
        opened("s3://b", {"key": "mine", "secret": "s", "endpoint_url": web.url}).get("no") is None
    )
    assert ["Credential=mine/" in repr(request) for request in web.requests] == [True, True]
    assert OTHER not in repr(web.requests)


def test_our_signature_is_botocores(web):
    auth, requests = map(pytest.importorskip, ["botocore.auth", "botocore.awsrequest"])
    opened("s3://b", {"key": "k", "secret": "s", "token": "t", "endpoint_url": web.url}).get("a b")
    sent = web.requests[1]
    headers = {name: value for name, value in sent.headers.items() if name.startswith("x-amz")}
    request = requests.AWSRequest("GET", web.url + sent.target, headers)
    request.context["timestamp"] = headers["x-amz-date"]
    signer = auth.S3SigV4Auth(SimpleNamespace(secret_key="s"), "s3", "us-east-1")
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert sent.headers["authorization"].endswith(f"={signer.signature(text, request)}")


@pytest.fixture
def environment(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, OTHER)


def test_another_key_is_not_completed(web, environment):
    with pytest.raises(UnsupportedError, match="together"):
        whole(opened("s3://b", {"key": "mine", "endpoint_url": web.url}), "k")
    assert not web.requests


@pytest.mark.parametrize(
    "part", [{}, {"key": OTHER}, {"key": OTHER, "secret": OTHER}, {"token": "mine"}]
)
def test_the_environments_key_is_completed_and_signs_the_second_look(web, environment, part):
    web.fault = lambda r: (
        None if OTHER in r.headers.get("authorization", "") else (302, {"Location": "/login"})
    )
    store = opened("s3://b", part | {"endpoint_url": web.url})
    assert (whole(store, "k"), store.get("none")) == (b"data", None)
    assert web.requests[0].headers["x-amz-security-token"] == part.get("token", OTHER)


@pytest.mark.parametrize(
    ("given", "target", "scheme"),
    [
        (f"AccountKey={AZURE_KEY}", "/b/k", "SharedKey"),
        ("SharedAccessSignature=sig=1", "/b/k?sig=1", ""),
    ],
)
def test_azure(web, monkeypatch, given, target, scheme):
    for name in ("TOKEN", "ACCOUNT_KEY", "SAS_KEY"):
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", OTHER)
    options = {"connection_string": f"AccountName=me;BlobEndpoint={web.url};{given}"}
    assert whole(opened("az://b", options), "k") == b"data"
    (request,) = web.requests
    assert (request.target, request.headers.get("authorization", "").split(" ")[0]) == (
        target,
        scheme,
    )


def test_google(web, monkeypatch, without_gcsfs):
    options = {"token": {"type": "service_account"} | NO_OAUTH, "endpoint_url": web.url}
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", OTHER)
    with pytest.raises(UnsupportedError, match="GOOGLE_BEARER_TOKEN"):
        whole(opened("gs://b", options), "k")
    assert whole(opened("gs://b", options | {"token": "anon"}), "k") == b"data"
    assert OTHER not in repr(web.requests)
    monkeypatch.setattr(cloud_options, "find_spec", lambda name: True)
    assert cloud_options.translate("gs://b", options) is None


def test_a_google_file_that_obstore_cannot_use(web, tmp_path, monkeypatch, without_gcsfs):
    (path := tmp_path / "adc.json").write_text(json.dumps({"type": "external_account"}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
    for token in ("anon", {"type": "service_account"} | NO_OAUTH):
        assert whole(opened("gs://b", {"token": token, "endpoint_url": web.url}), "k") == b"data"
    with pytest.raises(UnsupportedError, match=r"'external_account' need gcsfs"):
        opened("gs://b", {"endpoint_url": web.url})
    monkeypatch.setattr(cloud_options, "find_spec", lambda name: True)
    assert cloud_options.translate("gs://b", {"token": str(path)}) is None
