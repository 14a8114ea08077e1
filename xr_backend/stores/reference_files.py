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
            return is_parquet_summary(text)
    return False


def is_parquet_summary(text: bytes) -> bool:
    """Whether this .zmetadata is that of references, and not Zarr's own."""
    return b'"record_size"' in text and b'"zarr_consolidated_format"' not in text


def split_options(storage_options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those for the references' targets, and those for their own address."""
    own = {name: value for name, value in storage_options.items() if name in _OWN_OPTIONS}
    return own, {name: value for name, value in storage_options.items() if name not in own}


def load_references(
    url: str, web: dict[str, Any] | None, /, **storage_options: Any
) -> tuple[Any, str]:
    """As fsspec's `url_to_fs`, for the references at `url`.

    The references choose their targets, so the options for their own address go no further than
    the same cloud service. Headers, which any host would be sent, go nowhere. `web` holds the
    arguments of `WebFiles`, if that is to fetch them.
    """
    from fsspec import filesystem, url_to_fs

    from xr_backend.stores.web_files import PROTOCOL

    own, rest = split_options(storage_options)
    scheme = url.partition("://")[0].lower()
    if rest and scheme in SERVICES and own.keys().isdisjoint({"remote_options", "remote_protocol"}):
        own |= {"remote_protocol": scheme, "remote_options": rest}
    if web:
        rest, own["target_protocol"] = web, PROTOCOL
    holder, path = (filesystem(PROTOCOL, **web), url) if web else url_to_fs(url, **rest)
    if _PARQUET.search(url) or os.path.isdir(url):
        url, path = url.rstrip("/"), f"{path.rstrip('/')}/.zmetadata"
        if not is_parquet_summary(holder.cat_file(path)):
            raise FileNotFoundError("It holds no references")
    holder.invalidate_cache(path)
    # fsspec keeps one file system for equal arguments, even after the references have changed.
    version = holder.ukey(path)
    return filesystem("reference", fo=url, target_options=rest, version=version, **own), ""
