"""Find out about the redirects that aiohttp and obstore follow without a word."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from xr_backend.errors import XrBackendError
from xr_backend.runtime.options import Remote
from xr_backend.stores.redirects import LedAway, check_landing, ends_in
from xr_backend.stores.retry import Transient

_REQUEST = re.compile(r"Error performing (?:GET|HEAD) (https?://\S+)")
_CLOUDS = re.compile(r"https://[^/]*\.(?:amazonaws\.com|googleapis\.com|windows\.net)/")
_HOPS = 10
_asked: ContextVar[tuple[Any, str] | None] = ContextVar("asked", default=None)


@contextmanager
def watching(fs: Any, url: str, key: str) -> Iterator[None]:
    """Check where an fsspec HTTP file system lands while it reads `key` for this thread.

    A cache in front of it passes no keywords on, so the check is added to its own. It does nothing
    for the file system's other users.
    """
    fs.kwargs.setdefault("raise_for_status", _check_response)
    token = _asked.set((fs.encode_url(url), key))
    try:
        yield
    finally:
        _asked.reset(token)


async def _check_response(response: Any) -> None:
    """aiohttp fills in `history` only afterwards, so the addresses are compared."""
    if (asked := _asked.get()) is None:
        return
    url, key = asked
    if (response.url.origin(), response.url.path) != (url.origin(), url.path):
        try:
            check_landing(key, str(response.url), response.status, response.content_type)
        except LedAway:
            response.close()
            raise


def check_refusal(message: str, key: str, headers: dict[str, str], settings: Remote) -> None:
    """Raise if the 403 or 404 that obstore reports came by way of a page that is not `key`.

    obstore names only the first URL. So unless it is a storage service that spoke, that URL is
    asked once more, by a client that shows its redirects.
    """
    request = _REQUEST.search(message)
    if not request or "<Code>" in message or _CLOUDS.match(request[1]):
        return
    from xr_backend.stores.connections import Origin

    url = request[1]
    with suppress(Transient, XrBackendError):
        origin, target = Origin.split(url, settings)
        home = origin.url
        for _ in range(_HOPS):
            sent = headers if origin.url == home else {}
            location = origin.get(target, sent, lambda reply: reply.get_redirect_location())
            if not location:
                break
            origin, target = origin.follow(target, location)
            if not ends_in(url := origin.url + target, key):
                break
    if url != request[1] and not ends_in(url, key):
        raise LedAway.to(url, "is not the object")
