"""A bucket that was named by a URL, with the obstore clients that its stores share."""

from __future__ import annotations

import functools
import os
import re
from datetime import timedelta
from typing import Any

import obstore
from obstore.store import AzureStore, GCSStore, S3Store

from xr_backend.errors import StoreError, UnsupportedError
from xr_backend.runtime.options import Remote
from xr_backend.stores import aws_config, credentials
from xr_backend.stores.cloud_options import Bucket
from xr_backend.stores.hidden_redirects import check_redirects
from xr_backend.stores.objects import ObjectStore
from xr_backend.stores.proxies import proxy_for
from xr_backend.stores.redact import cloud_variables, digest, public_url
from xr_backend.stores.retry import FIRST_PAUSE, LONGEST_PAUSE, Transient
from xr_backend.stores.signing import signed_headers

_KINDS: dict[str, Any] = {"s3": S3Store, "gcs": GCSStore, "azure": AzureStore}
_ENDPOINTS = {"gcs": ["GOOGLE_BASE_URL"], "azure": ["AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"]}
_WRONG_REGION = re.compile(
    r"redirect without LOCATION|AuthorizationHeaderMalformed|IllegalLocationConstraint", re.I
)
_REFUSED_HEAD = re.compile(r"performing HEAD .* 400 Bad Request")  # it has no body to say why
_NAMED_REGION = re.compile(r"(?:The |<Region>)([a-z]+(?:-[a-z]+)+-\d+)(?: location constraint|<)")
_YEAR = 365 * 86400.0
_regions: dict[tuple[str | None, str], str] = {}


class BucketStore(ObjectStore):
    """It pickles as its settings, and connects when it is first used."""

    def __init__(self, scheme: str, bucket: Bucket, settings: Remote) -> None:
        self.bucket, self.settings = bucket, settings
        self.name = f"{scheme}://{bucket.name}"
        self.identity = self.name, digest(bucket.config, cloud_variables())
        self.has_suffixes = bucket.service != "azure"
        self.transcodes = bucket.service == "gcs"
        self._can_list = True
        self._clients: dict[bool, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_clients": {}}

    def client(self, *, writing: bool = False) -> Any:
        if (client := self._clients.get(writing)) is None:
            self._check_proxy()
            bucket, config = self.bucket, self._config()
            if bucket.service == "s3" and writing:
                config["copy_if_not_exists"] = "multipart"
            entries, variables = tuple(sorted(config.items())), tuple(cloud_variables().items())
            client = _connect(
                bucket.service, bucket.name, entries, self.settings, writing, variables
            )
            self._clients[writing] = client
        return client

    def check_absent(self, key: str, url: str) -> None:
        """A gateway may send strangers elsewhere, so this request is signed as the first was."""
        config = self._config()
        if self.bucket.service != "s3" or not credentials.signs(config):
            return super().check_absent(key, url)
        headers = {}
        try:
            keys = credentials.s3_keys(config)
        except UnsupportedError:  # only obstore knows a role's keys
            url = obstore.sign(self.client(), "GET", key, timedelta(minutes=1)).replace("%2F", "/")
        else:
            region = config.get("region") or os.getenv("AWS_REGION") or "us-east-1"
            headers = signed_headers(url, keys, region)
        check_redirects(url, key, headers, self.settings)

    def _config(self) -> dict[str, Any]:
        config = dict(self.bucket.config)
        if self.bucket.service != "s3":
            return config
        if region := _regions.get((config.get("endpoint"), self.bucket.name)):
            config["region"] = region
        if "endpoint" not in config and any(map(os.getenv, aws_config.ENDPOINT_VARIABLES)):
            config = aws_config.configured() | config  # a worker's own, unless it is to be ignored
            config.setdefault("endpoint", _usual_endpoint("s3", config))
        if "endpoint" in config:  # or the environment's would win
            config["aws_endpoint_url_s3"] = config["endpoint"]
        return config

    def _endpoint(self) -> str:
        config, service = self._config(), self.bucket.service
        given = config.get("endpoint") or config.get("base_url")
        given = given or next(filter(None, map(os.getenv, _ENDPOINTS.get(service, ()))), None)
        return public_url(given or _usual_endpoint(service, config)).rstrip("/")

    def _check_proxy(self) -> None:
        """obstore would try a SOCKS proxy until the deadline, and not say what is wrong."""
        proxy_for("/".join(self._endpoint().split("/")[:3]))

    def _secrets(self) -> Any:
        return self.bucket.config

    def _failure(self, error: Exception) -> Exception:
        text = str(error)
        wrong = _WRONG_REGION.search(text)
        if self.bucket.service != "s3" or not (wrong or _REFUSED_HEAD.search(text)):
            return super()._failure(error)
        place = self.bucket.config.get("endpoint"), self.bucket.name
        if region := _region_in(text) or _regions.get(place) or self._ask_for_region():
            _regions[place] = region
            self._clients.clear()
            return Transient(f"{self._problem(error)}. The bucket's region is {region}", retries=1)
        if not wrong:
            return super()._failure(error)
        return StoreError(
            "The bucket is in another region. Name it with "
            "storage_options={'client_kwargs': {'region_name': ...}}."
        )

    def _ask_for_region(self) -> str | None:
        """obstore does not look for a bucket's region, but S3 names it in a header or an error."""
        from xr_backend.stores.connections import Origin

        def region(response: Any) -> str | None:
            named = response.headers.get("x-amz-bucket-region", "")
            if re.fullmatch(r"[a-z0-9-]+", named):
                return named
            return _region_in(response.read(4096).decode("latin-1"))

        origin, target = Origin.split(f"{self._endpoint()}/{self.bucket.name}", self.settings)
        return origin.get(target, {}, region)


def _region_in(message: str) -> str | None:
    """A region that needs opting in is not redirected to. S3 answers 400, and names it."""
    if "The unspecified location constraint" in message:
        return "us-east-1"
    return found[1] if (found := _NAMED_REGION.search(message)) else None


def _usual_endpoint(service: str, config: dict[str, Any]) -> str:
    return {
        "s3": f"https://s3.{config.get('region', 'us-east-1')}.amazonaws.com",
        "gcs": "https://storage.googleapis.com",
        "azure": f"https://{config.get('account_name')}.blob.core.windows.net",
    }[service]


@functools.lru_cache(8)
def _connect(
    service: str,
    bucket: str,
    config: tuple[tuple[str, Any], ...],
    settings: Remote,
    writing: bool,
    environment: tuple[tuple[str, str], ...],
) -> Any:
    # No byte comes back during an upload, so that is given as long as the deadline.
    stall = max(settings.timeout, settings.deadline) if writing else settings.timeout
    endpoints = (str(v) for k, v in config + environment if re.search("endpoint|_url", k, re.I))
    client_options: dict[str, Any] = {
        "allow_http": any(endpoint.startswith("http://") for endpoint in endpoints),
        "timeout": _duration(_YEAR),  # it would cut off a long body that is making progress
        "connect_timeout": _duration(settings.timeout or _YEAR),
        "read_timeout": _duration(stall or _YEAR),
        "pool_max_idle_per_host": str(settings.concurrency),
    }
    if service == "gcs" and not writing:  # or it inflates what it keeps gzipped, with no length
        client_options["default_headers"] = {"Accept-Encoding": "gzip"}
    pauses = {"init_backoff": _duration(FIRST_PAUSE), "max_backoff": _duration(LONGEST_PAUSE)}
    retry_config = {
        "max_retries": settings.retries,
        "retry_timeout": _duration(settings.deadline),
        # Each pause is drawn from up to `base` times the last, so 5 makes them about double.
        "backoff": pauses | {"base": 5},
    }
    return _KINDS[service](
        bucket,
        client_options=client_options,
        retry_config=retry_config,
        **credentials.client_arguments(service, dict(config)),
    )


def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=min(seconds, _YEAR))
