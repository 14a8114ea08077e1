"""Writing several metadata files as if they were one.

The last file decides. A journal holds what the others were, so that the next writer can put them
back if this one never gets that far.
"""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Mapping
from itertools import groupby

from xr_backend.arrays import threads
from xr_backend.errors import MetadataError
from xr_backend.options import Options
from xr_backend.stores.base import Absent, Store

KEY = ".unfinished.json"
_PATIENCE = 10  # seconds


def put_all(store: Store, files: Mapping[str, bytes], options: Options) -> None:
    """Write the deepest files first, so that a group appears only after its members."""
    width = options.remote.concurrency if store.remote else 1
    found = threads.fetch_each(lambda key: _get(store, key, options), files, width)
    before = dict(zip(files, found, strict=True))
    keys = sorted((key for key in files if files[key] != before[key]), key=_depth, reverse=True)
    if not _takes_journal(store):
        for key in reversed(keys):
            store.put(key, [files[key]])
    elif keys:
        entries = [[key, _text(before[key]), _digest(files[key])] for key in keys]
        store.put(KEY, [json.dumps(entries).encode()])
        for _, level in groupby(keys[:-1], _depth):
            threads.fetch_each(lambda key: store.put(key, [files[key]]), level, width)
        store.put(keys[-1], [files[keys[-1]]])
        store.delete(KEY)


def recover(store: Store, options: Options) -> None:
    """Undo a `put_all` that was cut short, except where someone has written since."""
    if not _takes_journal(store) or (journal := _get(store, KEY, options)) is None:
        return
    for _ in range(_PATIENCE if store.remote else 0):  # no lock says whether its writer is alive
        time.sleep(1)
        if _get(store, KEY, options) != journal:
            return
    try:
        *others, (last, old, _) = [
            (key, None if text is None else text.encode("latin-1"), digest)
            for key, text, digest in json.loads(journal)
            if key.rpartition("/")[2] == "zarr.json"
        ]
    except (AttributeError, TypeError, ValueError):
        raise MetadataError(f"{KEY!r} is not the record of a write. Remove it.") from None
    if _get(store, last, options) == old:
        for key, old, digest in reversed(others):
            if _digest(_get(store, key, options) or b"") != digest:
                continue
            if old is None:
                store.delete(key)
            else:
                store.put(key, [old])
    store.delete(KEY)


def _takes_journal(store: Store) -> bool:
    """Icechunk takes only Zarr's keys, and a zip file cannot delete. Neither shows half a write."""
    return store.consolidates and getattr(getattr(store, "store", None), "supports_deletes", True)


def _get(store: Store, key: str, options: Options) -> bytes | None:
    try:
        with store.open(key) as reader:
            if (data := reader.read_all(options.limits.metadata_bytes)) is None:
                options.limits.check("metadata_bytes", reader.size or 0, f"The size of {key!r}")
            return bytes(data or b"")
    except Absent:
        return None


def _text(content: bytes | None) -> str | None:
    return None if content is None else content.decode("latin-1")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _depth(key: str) -> int:
    return key.count("/")
