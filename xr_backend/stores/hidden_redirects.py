"""Find out about the redirects that aiohttp and obstore follow without a word."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from xr_backend.errors import XrBackendError
from xr_backend.runtime.options import Remote
from xr_backend.stores.redirects import LedAway, check_denial, check_landing, ends_in
from xr_backend.stores.retry import Transient

_REQUEST = re.compile(r"Error performing (?:GET|HEAD) (https?://\S+)")
_CLOUDS = re.compile(r"https://[^/]*\.(?:amazonaws\.com|googleapis\.com|windows\.net)/")
_HOPS = 10
_asked: ContextVar[tuple[Any, str, Remote] | None] = ContextVar("asked", default=None)


@contextmanager
def watching(fs: Any, url: str, key: str, settings: Remote) -> Iterator[None]:
    """Check where an fsspec HTTP file system lands while it reads `key` for this thread.

    A cache in front of it passes no keywords on, so the check is added to its own. It does nothing
    for the file system's other users.
    """
    fs.kwargs.setdefault("raise_for_status", _check_response)
    token = _asked.set((fs.encode_url(url), key, settings))
    try:
        yield
    finally:
        _asked.reset(token)


async def _check_response(response: Any) -> None:
    """aiohttp fills in `history` only afterwards, so the addresses are compared."""
    if (asked := _asked.get()) is None:
        return
    url, key, settings = asked
    if (response.url.origin(), response.url.path) != (url.origin(), url.path):
        try:
            check_landing(key, str(response.url), response.status, response.content_type, settings)
        except LedAway:
            response.close()
            raise


def doubtful_url(message: str) -> str | None:
    """The URL in a 403 or 404 that obstore reports, unless it is a storage service that spoke."""
    request = _REQUEST.search(message)
    return None if not request or "<Code>" in message or _CLOUDS.match(request[1]) else request[1]


def check_redirects(url: str, key: str, headers: dict[str, str], settings: Remote) -> None:
    """Ask for `url` once more, and raise if it leads to an address that is not that of `key`."""
    from xr_backend.stores.connections import Origin

    visited = []
    with suppress(Transient, XrBackendError):
        origin, target = Origin.split(url, settings)
        home = origin.url
        for _ in range(_HOPS):
            sent = headers if origin.url == home else {}
            location = origin.get(target, sent, lambda reply: reply.get_redirect_location())
            if not location:
                break
            origin, target = origin.follow(target, location)
            visited.append(origin.url + target)
            if not ends_in(visited[-1], key) and not settings.forbidden_is_missing:
                break
    for address in visited:
        check_denial(key, address, settings)
