"""Tell an object at a new address from a login page, or any other that a redirect leads to."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl, unquote, urlsplit

from xr_backend.runtime.options import Remote
from xr_backend.stores.base import Forbidden
from xr_backend.stores.keys import METADATA
from xr_backend.stores.redact import public_url

LOGIN_REMEDY = (
    "If the server wants a login, put it in ~/.netrc and pass storage_options="
    "{'client_kwargs': {'trust_env': True}}, or pass a token among the 'headers'."
)
SENDS_A_PAGE = "sends a page in place of the object"
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")  # no text has these
_LOGIN = re.compile(r"log[-_]?[io]n|sign[-_]?[io]n|auth|\b(?:sso|saml2?|cas|idp|urs)\b", re.I)
_FILE_FIELDS = {"path", "file", "files", "filename", "filepath", "key", "name", "object"}
_WAY_OUT = (
    " If that is its answer for keys that do not exist, use "
    "dask.config.set({'xr_backend.remote.forbidden_is_missing': True})."
)


class LedAway(Forbidden):
    """What answered is not the object, so nothing is known of whether that exists."""

    @classmethod
    def to(cls, url: str, found: str, more: str = "") -> LedAway:
        return cls(f"The server redirects to {shown(url)!r}, which {found}. {LOGIN_REMEDY}{more}")


def check_landing(key: str, url: str, status: int, content_type: str, settings: Remote) -> None:
    """Raise unless the reply from `url`, where redirects ended, speaks for the object `key`.

    An address that names the key may say that there is no such object. Any other may only
    deliver it, as those do that name an object by its hash.
    """
    renamed = not ends_in(url, key)
    if status in (200, 206):
        name = urlsplit(url).path.partition(";")[0].rstrip("/").rpartition("/")[2]
        named_as_page = name.endswith((".html", ".htm")) or _LOGIN.fullmatch(name.partition(".")[0])
        stray_json = "json" in content_type and not _is_json(key)
        if "html" in content_type.lower() or (renamed and (named_as_page or stray_json)):
            raise LedAway.to(url, SENDS_A_PAGE)
    elif renamed and status == 401:
        raise LedAway.to(url, "is not the object and answered 401")
    elif status in (403, 404):
        check_denial(key, url, settings)


def check_denial(key: str, url: str, settings: Remote) -> None:
    """Raise unless a 403 or 404 from `url` may be taken as the object's own."""
    if ends_in(url, key, "(?:/content|/download)?"):
        return
    parts = urlsplit(url)
    fields = {name.lower() for name, value in parse_qsl(parts.query) if f"/{key}" in f"/{value}"}
    # A login page is known by its name, or by being told where to send the user back to.
    if _LOGIN.search(f"{parts.hostname}{parts.path}") or fields - _FILE_FIELDS:
        raise LedAway.to(url, "is not the object")
    if not fields and not settings.forbidden_is_missing:
        raise LedAway.to(url, "is not the object", _WAY_OUT)


def ends_in(url: str, key: str, then: str = "") -> bool:
    """Whether the path ends in the key and the pattern `then`, apart from a ";session"."""
    return bool(re.search(rf"/{re.escape(key)}{then}(?:;[^/]*)?\Z", unquote(urlsplit(url).path)))


def is_data(key: str, part: memoryview) -> bool:
    """Whether these bytes of `key` can be no part of a web page, whatever their label says."""
    if _is_json(key):
        return bytes(part[:256]).lstrip().startswith(b"{")
    return _BINARY.search(part) is not None


def _is_json(key: str) -> bool:
    return key.endswith(".json") or key.rpartition("/")[2] in METADATA


def shown(url: str) -> str:
    """A login's state may be in the query, in the fragment or after a semicolon."""
    return re.split(r"[?#;]", public_url(url))[0]
