"""Know Kerchunk references by their path or URL, and have fsspec load them."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Any

from xr_backend.stores.cloud_options import SERVICES
from xr_backend.stores.keys import METADATA

_URL = re.compile(r"(?!reference:)[^?#]*(?<!/zarr)\.(?:json(?:\?.*)?|parq/?|parquet/?)", re.I)
_PARQUET = re.compile(r"://.*\.(?:parq|parquet)/?\Z", re.I)
_OWN_OPTIONS = {"remote_options", "remote_protocol", "simple_templates", "template_overrides"}


def is_references_url(url: str) -> bool:
    return _URL.fullmatch(url) is not None


def is_references_path(path: str) -> bool:
    """Whether it is a JSON object that is not Zarr's own, or a folder of references in Parquet."""
    with suppress(OSError):
        if os.path.isfile(path) and os.path.basename(path) not in METADATA:
            with open(path, "rb") as file:
                return file.read(256).lstrip().startswith(b"{")
        summary = os.path.join(path, ".zmetadata")
        if os.path.isfile(summary) and not os.path.exists(os.path.join(path, ".zgroup")):
            with open(summary, "rb") as file:
                text = file.read()
            return b'"record_size"' in text and b'"zarr_consolidated_format"' not in text
    return False


def load_references(url: str, **storage_options: Any) -> tuple[Any, str]:
    """As fsspec's `url_to_fs`, for the references at `url`.

    The references choose their targets, so the options for their own address go no further than
    the same cloud service. Headers, which any host would be sent, go nowhere.
    """
    from fsspec import filesystem, url_to_fs

    own = {name: value for name, value in storage_options.items() if name in _OWN_OPTIONS}
    rest = {name: value for name, value in storage_options.items() if name not in own}
    scheme = url.partition("://")[0].lower()
    if rest and scheme in SERVICES and own.keys().isdisjoint({"remote_options", "remote_protocol"}):
        own |= {"remote_protocol": scheme, "remote_options": rest}
    holder, path = url_to_fs(url, **rest)
    if _PARQUET.search(url) or os.path.isdir(url):
        url, path = url.rstrip("/"), f"{path.rstrip('/')}/.zmetadata"
    holder.invalidate_cache(path)
    # fsspec keeps one file system for equal arguments, even after the references have changed.
    version = holder.ukey(path)
    return filesystem("reference", fo=url, target_options=rest, version=version, **own), ""
