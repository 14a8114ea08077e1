"""Tell an object at a new address from a login page, or any other that a redirect leads to."""

from __future__ import annotations

import re
from urllib.parse import unquote, urlsplit

from xr_backend.stores.base import Forbidden
from xr_backend.stores.keys import METADATA
from xr_backend.stores.redact import public_url

LOGIN_REMEDY = (
    "If the server wants a login, put it in ~/.netrc and pass storage_options="
    "{'client_kwargs': {'trust_env': True}}, or pass a token among the 'headers'."
)
SENDS_A_PAGE = "sends a page in place of the object"
_HTML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype\s+html|html|head|body)[\s>]", re.I)


class LedAway(Forbidden):
    """What answered is not the object, so nothing is known of whether that exists."""

    @classmethod
    def to(cls, url: str, found: str) -> LedAway:
        return cls(f"The server redirects to {shown(url)!r}, which {found}. {LOGIN_REMEDY}")


def check_landing(key: str, url: str, status: int, content_type: str) -> None:
    """Raise unless the reply from `url`, where redirects ended, speaks for the object `key`.

    An address that ends in the key may say that there is no such object. Any other may only
    deliver it, as those do that name an object by its hash.
    """
    renamed = not ends_in(url, key)
    if status in (200, 206):
        is_json = key.endswith(".json") or key.rpartition("/")[2] in METADATA
        if "html" in content_type.lower() or (renamed and "json" in content_type and not is_json):
            raise LedAway.to(url, SENDS_A_PAGE)
    elif renamed and status in (401, 403, 404):
        raise LedAway.to(url, f"is not the object and answered {status}")


def ends_in(url: str, key: str) -> bool:
    return unquote(urlsplit(url).path).endswith(f"/{key}")


def is_html(start: memoryview) -> bool:
    """Whether a body that begins like this is a web page."""
    return _HTML.match(start[:256]) is not None


def shown(url: str) -> str:
    """A login's state may be in the query, in the fragment or after a semicolon."""
    return re.split(r"[?#;]", public_url(url))[0]
