"""Translate a cloud URL and the `storage_options` of s3fs, gcsfs or adlfs for obstore."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Container
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from xr_backend.errors import UnsupportedError
from xr_backend.stores import aws_config, credentials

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


@dataclass(frozen=True, repr=False)
class Bucket:
    service: str
    name: str
    config: dict[str, Any]  # under obstore's names; it holds secrets


def translate(url: str, storage_options: dict[str, Any]) -> tuple[Bucket, str] | None:
    """The bucket and the path in it, or None if only fsspec understands what was given."""
    found = parse(url, storage_options)
    return None if found is None or _fsspec_knows_more(found[0]) else found


def parse(url: str, storage_options: dict[str, Any]) -> tuple[Bucket, str] | None:
    """The bucket and the path in it, or None if an option has no counterpart in obstore."""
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
    given = _config(service, storage_options)
    defaults = _config(service, _configured(service), without=storage_options)
    if given is None or defaults is None:
        return None
    if credentials.are_whole(service, given):
        defaults = {k: v for k, v in defaults.items() if k not in credentials.CREDENTIALS[service]}
    config |= defaults | given
    if service == "s3" and "endpoint" not in config:
        config = aws_config.configured() | config
    return Bucket(service, name, config), path.strip("/")


def _config(
    service: str, options: dict[str, Any], without: Container[str] = ()
) -> dict[str, Any] | None:
    config: dict[str, Any] = {}
    for option, value in _flat({k: v for k, v in options.items() if k not in without}).items():
        if value is None or option in _IRRELEVANT:
            continue
        if (entries := _entries(service, option, value)) is None:
            return None
        config |= entries
    return config


def _configured(service: str) -> dict[str, Any]:
    """The defaults that the user has given fsspec, in its files or in FSSPEC_* variables."""
    from fsspec.config import conf

    protocols = [name for name in SERVICES if SERVICES[name] == service]
    return {key: value for name in protocols for key, value in conf.get(name, {}).items()}


def _flat(options: dict[str, Any]) -> dict[str, Any]:
    nested = options.get("client_kwargs") or {}
    flat = {name: value for name, value in options.items() if name != "client_kwargs"}
    return {f"client_kwargs.{name}": value for name, value in nested.items()} | flat


def _entries(service: str, option: str, value: Any) -> dict[str, Any] | None:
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


def _fsspec_knows_more(bucket: Bucket) -> bool:
    """Whether fsspec would find credentials, or go without, where obstore would fail."""
    service, config = bucket.service, bucket.config
    if config.get("skip_signature"):
        return False
    installed = find_spec(PACKAGES[service]) is not None
    if service == "gcs" and (kind := credentials.foreign_google_type(config)):
        if not installed:
            raise UnsupportedError(
                f"Google credentials of the type {kind!r} need gcsfs. A public bucket needs only "
                "storage_options={'token': 'anon'}. For any other: pip install gcsfs"
            )
        return True
    if not installed:
        return False
    if credentials.given(service, config):
        return service == "gcs" and credentials.google_rival(config) is not None
    if service == "gcs":
        return "GOOGLE_APPLICATION_CREDENTIALS" not in os.environ
    if service == "azure":
        return "AZURE_STORAGE_ACCOUNT_KEY" not in os.environ
    if "AWS_ACCESS_KEY_ID" in os.environ:
        return False
    return "AWS_PROFILE" in os.environ or any(map(os.path.isfile, aws_config.paths()))
