"""A bucket that was named by a URL, with the obstore clients that its stores share."""

from __future__ import annotations

import functools
import os
import re
from datetime import timedelta
from typing import Any

from obstore.store import AzureStore, GCSStore, S3Store

from xr_backend.errors import StoreError
from xr_backend.runtime.options import Remote
from xr_backend.stores.cloud_options import Bucket
from xr_backend.stores.objects import ObjectStore
from xr_backend.stores.redact import digest, public_url
from xr_backend.stores.retry import FIRST_PAUSE, LONGEST_PAUSE, Transient

_KINDS: dict[str, Any] = {"s3": S3Store, "gcs": GCSStore, "azure": AzureStore}
_WRONG_REGION = re.compile(r"redirect without LOCATION|AuthorizationHeaderMalformed", re.I)
_YEAR = 365 * 86400.0
_regions: dict[tuple[str | None, str], str] = {}


class BucketStore(ObjectStore):
    """It pickles as its settings, and connects when it is first used."""

    def __init__(self, scheme: str, bucket: Bucket, settings: Remote) -> None:
        self.bucket, self.settings = bucket, settings
        self.name = f"{scheme}://{bucket.name}"
        self.identity = self.name, digest(bucket.config, _environment())
        self.has_suffixes = bucket.service != "azure"
        self._lists = True
        self._clients: dict[bool, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_clients": {}}

    def client(self, *, writing: bool = False) -> Any:
        if (client := self._clients.get(writing)) is None:
            bucket, config = self.bucket, dict(self.bucket.config)
            if region := _regions.get((self._endpoint(), bucket.name)):
                config["region"] = region
            if bucket.service == "s3" and "endpoint" in config:  # or the environment's would win
                config["aws_endpoint_url_s3"] = config["endpoint"]
            if bucket.service == "s3" and writing:
                config["copy_if_not_exists"] = "multipart"
            settings = tuple(sorted(config.items())), self.settings, writing, _environment()
            client = self._clients[writing] = _connect(bucket.service, bucket.name, *settings)
        return client

    def _endpoint(self) -> str | None:
        names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        return next(
            filter(None, [self.bucket.config.get("endpoint"), *map(os.getenv, names)]), None
        )

    def _secrets(self) -> Any:
        return self.bucket.config

    def _failure(self, error: Exception) -> Exception:
        if self.bucket.service == "s3" and _WRONG_REGION.search(str(error)):
            return self._find_region()
        return super()._failure(error)

    def _find_region(self) -> Exception:
        """obstore does not look for a bucket's region, but S3 names it in a reply's header."""
        from xr_backend.stores.connections import Origin

        place = self._endpoint(), self.bucket.name
        if place not in _regions:
            url = public_url(place[0] or "https://s3.amazonaws.com").rstrip("/")
            origin, target = Origin.split(f"{url}/{self.bucket.name}", self.settings)
            region = origin.get(target, {}, lambda r: r.headers.get("x-amz-bucket-region", ""))
            if not re.fullmatch(r"[a-z0-9-]+", region):
                return StoreError(
                    "The bucket is in another region. Name it with "
                    "storage_options={'client_kwargs': {'region_name': ...}}."
                )
            _regions[place] = region
        self._clients.clear()
        return Transient(f"The bucket is in the region {_regions[place]}", retries=1)


def _environment() -> tuple[tuple[str, str], ...]:
    """The variables that obstore reads when it makes a client."""
    cloud = ("AWS_", "AZURE_", "GOOGLE_")
    return tuple(sorted((name, os.environ[name]) for name in os.environ if name.startswith(cloud)))


@functools.lru_cache(8)
def _connect(
    service: str,
    bucket: str,
    config: tuple[tuple[str, Any], ...],
    remote: Remote,
    writing: bool,
    environment: tuple[tuple[str, str], ...],
) -> Any:
    # No byte comes back during an upload, so that is given as long as the deadline.
    stall = max(remote.timeout, remote.deadline) if writing else remote.timeout
    endpoints = (str(v) for k, v in config + environment if re.search("endpoint|_url", k, re.I))
    client_options = {
        "allow_http": any(endpoint.startswith("http://") for endpoint in endpoints),
        "timeout": _duration(_YEAR),  # it would cut off a long body that is making progress
        "connect_timeout": _duration(remote.timeout or _YEAR),
        "read_timeout": _duration(stall or _YEAR),
        "pool_max_idle_per_host": str(remote.concurrency),
    }
    pauses = {"init_backoff": _duration(FIRST_PAUSE), "max_backoff": _duration(LONGEST_PAUSE)}
    retry_config = {
        "max_retries": remote.retries,
        "retry_timeout": _duration(remote.deadline),
        # Each pause is drawn from up to `base` times the last, so 5 makes them about double.
        "backoff": pauses | {"base": 5},
    }
    return _KINDS[service](
        bucket, config=dict(config), client_options=client_options, retry_config=retry_config
    )


def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=min(seconds, _YEAR))
