"""The process's kept-alive HTTP connections, and one exchange over them."""

from __future__ import annotations

import functools
import http.client
import os
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote, urljoin

import urllib3
from urllib3 import BaseHTTPResponse, exceptions
from urllib3.util import make_headers, parse_url

from xr_backend.errors import StoreError, UnsupportedError
from xr_backend.runtime.forks import in_child
from xr_backend.runtime.options import Remote
from xr_backend.stores.proxies import proxy_for
from xr_backend.stores.redact import describe, public_url
from xr_backend.stores.redirects import shown
from xr_backend.stores.retry import Transient

T = TypeVar("T")

_HOSTS = 8  # the hosts whose idle connections are kept
_DRAIN_BYTES = 2**16  # an unwanted body up to this size is read, to keep its connection
_FAILURES = (exceptions.HTTPError, http.client.HTTPException, OSError)
_reached: set[str] = set()


class Origin:
    """A scheme, host and port."""

    def __init__(self, url: str, settings: Remote) -> None:
        self.url, self._settings = url, settings
        self._proxy, self._authorities = proxy_for(url), os.environ.get("SSL_CERT_FILE")

    @classmethod
    def split(cls, url: str, settings: Remote) -> tuple[Origin, str]:
        """A URL as its origin and the target to ask that for. Raises ValueError if it has none."""
        parts = parse_url(url)
        if parts.scheme not in ("http", "https") or not parts.host:
            raise exceptions.LocationValueError
        return cls(f"{parts.scheme}://{parts.netloc}", settings), parts.request_uri

    def follow(self, target: str, location: str) -> tuple[Origin, str]:
        """Where a redirect from `target` leads."""
        try:
            return self.split(urljoin(self.url + target, location), self._settings)
        except UnsupportedError:
            raise
        except ValueError:
            pass
        raise StoreError(f"The server redirects to {shown(location)!r}, which leads nowhere.")

    def get(self, target: str, headers: dict[str, str], use: Callable[[BaseHTTPResponse], T]) -> T:
        """What `use` makes of the reply to one request. Failures that may pass are `Transient`."""
        response = None
        try:
            response = self._send(target, headers)
            _reached.add(self.url)
            return use(response)
        except StoreError:
            raise
        except _FAILURES as error:
            failure = self._failure(error, target, headers)
        finally:
            if response is not None:
                _release(response)
        raise failure

    def _send(self, target: str, headers: dict[str, str]) -> BaseHTTPResponse:
        pool = _pool(self.url, self._proxy, max(1, self._settings.concurrency), self._authorities)
        return pool.urlopen(
            "GET",
            self.url + target if self._proxy and self.url.startswith("http:") else target,
            headers=headers,
            retries=False,
            redirect=False,
            assert_same_host=False,
            timeout=self._settings.timeout or None,
            preload_content=False,
            decode_content=False,
        )

    def _failure(self, error: Exception, target: str, headers: dict[str, str]) -> Exception:
        problem = describe(error, {"headers": headers}, self.url + target, self._proxy)
        causes = (*error.args, getattr(error, "original_error", None))
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
            return StoreError(f"{problem}. If you trust it, name its authority in SSL_CERT_FILE.")
        if isinstance(error, exceptions.DecodeError):
            return StoreError(f"{problem}. Correct the object's Content-Encoding.")
        # A host that has never answered is more likely mistyped than restarting.
        unknown = isinstance(error, exceptions.NewConnectionError) and self.url not in _reached
        return Transient(problem, retries=3 if unknown else None)


def answer(response: BaseHTTPResponse) -> str:
    phrase = http.client.responses.get(response.status, "")
    return f"The server answered {response.status} {phrase}".strip()


def read_into(response: BaseHTTPResponse, buffer: memoryview) -> None:
    """Fill the buffer from the body."""
    # urllib3's own readinto goes through a copy; that of the response beneath it does not.
    source = getattr(response, "_fp", None) or response
    done = 0
    while done < len(buffer):
        if not (count := source.readinto(buffer[done:])):  # type: ignore[arg-type]
            raise Transient(f"The reply ended {len(buffer) - done} bytes early")
        done += count


def _release(response: BaseHTTPResponse) -> None:
    """Give the connection back: open if the whole body has been read, and closed otherwise."""
    source = getattr(response, "_fp", None)
    if not response.isclosed():  # type: ignore[attr-defined]
        left = getattr(source, "length", None)
        if left == 0 or (left is not None and left <= _DRAIN_BYTES and response.status >= 300):
            response.drain_conn()
        else:
            response.close()
    elif getattr(source, "length", None):
        response.close()
    response.release_conn()


def retry_after(response: BaseHTTPResponse) -> float:
    with suppress(exceptions.InvalidHeader, ValueError, OverflowError):
        return urllib3.Retry().get_retry_after(response) or 0.0
    return 0.0


@functools.lru_cache(_HOSTS)
def _pool(
    url: str, proxy: str | None, size: int, authorities: str | None
) -> urllib3.HTTPConnectionPool:
    """A pool closes its connections when it is dropped."""
    settings: dict[str, Any] = {"maxsize": size}
    if url.startswith("https:"):
        settings["ssl_context"] = _tls(authorities)
    if proxy is None:
        return urllib3.connection_from_url(url, **settings)
    if user := parse_url(proxy).auth:
        settings["proxy_headers"] = make_headers(proxy_basic_auth=unquote(user))
    return urllib3.ProxyManager(public_url(proxy), **settings).connection_from_url(url)


@functools.lru_cache(2)
def _tls(authorities: str | None) -> ssl.SSLContext:
    """One context serves all connections, since loading certificates takes tens of ms."""
    context = ssl.create_default_context()  # OpenSSL reads SSL_CERT_FILE itself
    if authorities is None and not context.get_ca_certs():
        try:
            import certifi
        except ImportError:
            return context
        context.load_verify_locations(certifi.where())
    return context


in_child(_pool.cache_clear)
