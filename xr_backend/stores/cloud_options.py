"""Translate a cloud URL and the `storage_options` of s3fs, gcsfs or adlfs for obstore."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

SERVICES = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"} | dict.fromkeys(
    ("az", "abfs", "abfss"), "azure"
)
PACKAGES = {"s3": "s3fs", "gcs": "gcsfs", "azure": "adlfs"}

_NAMES = {
    "s3": {
        "anon": "skip_signature",
        "key": "access_key_id",
        "username": "access_key_id",
        "secret": "secret_access_key",
        "password": "secret_access_key",
        "token": "session_token",
        "endpoint_url": "endpoint",
        "requester_pays": "request_payer",
        "client_kwargs.aws_access_key_id": "access_key_id",
        "client_kwargs.aws_secret_access_key": "secret_access_key",
        "client_kwargs.aws_session_token": "session_token",
        "client_kwargs.endpoint_url": "endpoint",
        "client_kwargs.region_name": "region",
    },
    "gcs": {"anon": "skip_signature", "endpoint_url": "base_url"},
    "azure": {
        "anon": "skip_signature",
        "sas_token": "sas_key",
        "account_name": "account_name",
        "account_key": "account_key",
        "client_id": "client_id",
        "client_secret": "client_secret",
        "tenant_id": "tenant_id",
    },
}
_CONNECTION_STRING = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_key",
    "BlobEndpoint": "endpoint",
}
_USUAL = re.compile(r"DefaultEndpointsProtocol=https?|EndpointSuffix=core\.windows\.net|")
_IRRELEVANT = {"asynchronous", "skip_instance_cache", "use_listings_cache"}
_CREDENTIALS = {"skip_signature", "access_key_id", "account_key", "sas_key", "client_secret"} | {
    "service_account",
    "service_account_key",
    "application_credentials",
}


@dataclass(frozen=True, repr=False)
class Bucket:
    service: str
    name: str
    config: dict[str, Any]  # under obstore's names; it holds secrets


def translate(url: str, storage_options: dict[str, Any]) -> tuple[Bucket, str] | None:
    """The bucket and the path in it, or None if only fsspec understands what was given."""
    scheme, _, rest = url.partition("://")
    service = SERVICES[scheme.lower()]
    name, _, path = rest.partition("/")
    config: dict[str, Any] = {}
    if service == "azure" and "@" in name:
        name, _, host = name.partition("@")
        config["account_name"], _, domain = host.partition(".")
        if domain not in ("dfs.core.windows.net", "blob.core.windows.net"):
            return None
    if "@" in name:
        return None
    for option, value in _flat(_configured(service) | storage_options).items():
        if value is None or option in _IRRELEVANT:
            continue
        if (settings := _settings(service, option, value)) is None:
            return None
        config |= settings
    if not any(config.get(name) for name in _CREDENTIALS) and _fsspec_knows_more(service):
        return None
    return Bucket(service, name, config), path.strip("/")


def _configured(service: str) -> dict[str, Any]:
    """The defaults that the user has given fsspec, in its files or in FSSPEC_* variables."""
    from fsspec.config import conf

    protocols = [name for name in SERVICES if SERVICES[name] == service]
    return {key: value for name in protocols for key, value in conf.get(name, {}).items()}


def _flat(options: dict[str, Any]) -> dict[str, Any]:
    nested = options.get("client_kwargs") or {}
    flat = {name: value for name, value in options.items() if name != "client_kwargs"}
    return {f"client_kwargs.{name}": value for name, value in nested.items()} | flat


def _settings(service: str, option: str, value: Any) -> dict[str, Any] | None:
    if (service, option) == ("gcs", "token"):
        return _google_token(value)
    if (service, option) == ("azure", "connection_string"):
        pairs = [part.partition("=") for part in value.split(";") if not _USUAL.fullmatch(part)]
        if all(name in _CONNECTION_STRING for name, _, _ in pairs):
            return {_CONNECTION_STRING[name]: setting for name, _, setting in pairs}
    if option in _NAMES[service] and isinstance(value, str | bool):
        return {_NAMES[service][option]: value}
    return None


def _google_token(token: Any) -> dict[str, Any] | None:
    if token == "anon":
        return {"skip_signature": True}
    if isinstance(token, dict) and token.get("type") == "service_account":
        return {"service_account_key": json.dumps(token)}
    if isinstance(token, str | os.PathLike) and os.path.isfile(token):
        return {"application_credentials": os.path.abspath(token)}
    return None


def _fsspec_knows_more(service: str) -> bool:
    """Whether fsspec would find credentials, or go without, where obstore would fail."""
    if find_spec(PACKAGES[service]) is None:
        return False
    if service == "gcs":
        return "GOOGLE_APPLICATION_CREDENTIALS" not in os.environ
    if service == "azure":
        return "AZURE_STORAGE_ACCOUNT_KEY" not in os.environ
    if "AWS_ACCESS_KEY_ID" in os.environ:
        return False
    files = {
        "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
        "AWS_CONFIG_FILE": "~/.aws/config",
    }
    paths = (os.path.expanduser(os.environ.get(name, usual)) for name, usual in files.items())
    return "AWS_PROFILE" in os.environ or any(map(os.path.isfile, paths))
