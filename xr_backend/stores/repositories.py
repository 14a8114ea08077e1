"""Know an Icechunk repository by its path or URL, and open the tip of its main branch."""

from __future__ import annotations

import os
import re
from typing import Any

from xr_backend.errors import StoreError, UnsupportedError
from xr_backend.runtime.options import Remote
from xr_backend.stores import cloud_options, credentials, forks
from xr_backend.stores.base import Store
from xr_backend.stores.keys import METADATA
from xr_backend.stores.redact import describe, public_url

PREFIX = "icechunk::"


def is_repository_url(url: str) -> bool:
    """To look inside would cost every other store a round trip, so the name has to tell."""
    return url.startswith(PREFIX) or url.rstrip("/").endswith(".icechunk")


def is_repository_path(path: str) -> bool:
    def has(*names: str) -> bool:
        return any(os.path.exists(os.path.join(path, name)) for name in names)

    return has("snapshots") and has("repo", "refs/branch.main") and not has(*METADATA)


def open_repository(
    address: str, storage_options: dict[str, Any], settings: Remote, writable: bool
) -> Store:
    """No container of virtual chunks is authorized, so the repository can read only itself."""
    name = public_url(address)
    if writable:
        raise UnsupportedError(
            f"Cannot write to {name!r}: it is an Icechunk repository. Write to its "
            "writable_session('main'), and commit that."
        )
    try:
        import icechunk

        from xr_backend.stores.zarr_stores import ZarrStore
    except ImportError:
        raise UnsupportedError(
            f"{name!r} is an Icechunk repository. To read it: pip install icechunk"
        ) from None
    forks.claim("Icechunk")
    try:
        repository = icechunk.Repository.open(_storage(icechunk, address, storage_options))
        session = repository.readonly_session("main")
    except icechunk.IcechunkError as error:
        problem = describe(error, address, storage_options)
    else:
        store = ZarrStore(session.store, settings)
        store.name = name
        return store
    raise StoreError(f"Icechunk cannot open {name!r}: {problem}. Check the address and options.")


def _storage(icechunk: Any, address: str, storage_options: dict[str, Any]) -> Any:
    scheme = address.partition("://")[0].lower()
    if "://" not in address:
        return icechunk.local_filesystem_storage(address)
    if re.fullmatch(r"https?://[^@?]*", address) and not storage_options:
        if not hasattr(icechunk, "http_storage"):
            raise StoreError(f"Icechunk cannot open {address!r}: HTTP needs its version 2.")
        return icechunk.http_storage(address)
    if scheme not in ("s3", "s3a") or not (found := cloud_options.parse(address, storage_options)):
        raise UnsupportedError(
            f"{public_url(address)!r} is an Icechunk repository that cannot be reached by its URL "
            "and these storage_options. Open it with Icechunk, and pass one of its sessions."
        )
    bucket, prefix = found
    config, endpoint = bucket.config, bucket.config.get("endpoint")
    if config.get("skip_signature"):
        who: dict[str, Any] = {"anonymous": True}
    elif credentials.given("s3", config):
        who = credentials.s3_keys(config)
    else:
        who = {"from_env": True}
    return icechunk.s3_storage(
        bucket=bucket.name,
        prefix=prefix,
        region=config.get("region") or ("us-east-1" if endpoint else None),
        endpoint_url=endpoint,
        allow_http=str(endpoint).startswith("http://"),
        force_path_style=endpoint is not None,
        requester_pays=bool(config.get("request_payer")),
        **who,
    )
