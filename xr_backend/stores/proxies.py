"""The proxy that the environment names for an address."""

from __future__ import annotations

import os
from urllib.request import proxy_bypass

from xr_backend.errors import UnsupportedError


def proxy_for(origin: str) -> str | None:
    """Neither urllib3 by itself nor obstore speaks SOCKS, and to go around it could leak."""
    scheme, _, host = origin.partition("://")
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    name = next(filter(os.environ.get, names), None)
    if name is None or proxy_bypass(host):
        return None
    kind, _, address = os.environ[name].rpartition("://")
    if kind.lower() not in ("", "http", "https"):
        raise UnsupportedError(
            f"{name} names a {kind} proxy, and only HTTP proxies are supported. Name one in "
            f"{scheme}_proxy, or add {host!r} to no_proxy."
        )
    return f"{kind or 'http'}://{address}"
