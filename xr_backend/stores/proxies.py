"""The proxy that the environment names for an address."""

from __future__ import annotations

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import proxy_bypass

from xr_backend.errors import UnsupportedError


def proxy_for(origin: str) -> str | None:
    """Neither urllib3 by itself nor obstore speaks SOCKS, and to go around it could leak."""
    scheme, _, host = origin.partition("://")
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    name = next(filter(os.environ.get, names), None)
    if name is None or proxy_bypass(host) or _in_exempt_network(origin):
        return None
    kind, _, address = os.environ[name].rpartition("://")
    if kind.lower() not in ("", "http", "https"):
        raise UnsupportedError(
            f"{name} names a {kind} proxy, and only HTTP proxies are supported. Name one in "
            f"{scheme}_proxy, or add {host!r} to no_proxy."
        )
    return f"{kind or 'http'}://{address}"


def _in_exempt_network(origin: str) -> bool:
    """obstore and curl take entries such as 10.0.0.0/8 in no_proxy, and urllib does not."""
    for entry in (os.getenv("no_proxy") or os.getenv("NO_PROXY", "")).split(","):
        with suppress(ValueError):
            if ip_address(urlsplit(origin).hostname or "") in ip_network(entry.strip(), False):
                return True
    return False
