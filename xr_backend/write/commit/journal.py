"""Writing several metadata files as if they were one.

The last file decides. A journal holds what the others were, so that the next writer can put them
back if this one never gets that far.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby

from xr_backend.catalog.zarr.files import read_metadata
from xr_backend.errors import MetadataError, StoreError
from xr_backend.runtime import threads
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store

KEY = ".unfinished.json"


class Journal:
    def __init__(self, store: Store, files: Mapping[str, bytes], options: Options) -> None:
        self._store, self._files, self._options = store, files, options
        found = threads.fetch_each(
            lambda key: _get(store, key, options), files, store.at_once(options)
        )
        self._before = dict(zip(files, found, strict=True))
        changed = (key for key in files if files[key] != self._before[key])
        # The deepest come first, so that a group appears only after its members.
        self._keys = sorted(changed, key=_depth, reverse=True)

    def apply(self) -> None:
        store, keys, files = self._store, self._keys, self._files
        if not store.takes_any_key:  # Icechunk and zip files show no half of a write
            for key in reversed(keys):
                self._put(key)
            return
        if len(keys) > 1:
            entries = [[key, _text(self._before[key]), _digest(files[key])] for key in keys]
            store.put(KEY, [json.dumps(entries).encode()])
            store.flush([KEY])
        for _, level in groupby(keys[:-1], _depth):
            threads.fetch_each(self._put, level, store.at_once(self._options, putting=True))
        store.flush(keys[:-1])
        for key in keys[-1:]:
            self._put(key)
        store.flush(keys[-1:])
        if len(keys) > 1:
            with suppress(StoreError):  # the write is made, as the next writer will see
                store.delete(KEY)

    def has_landed(self) -> bool:
        """After `apply` has failed, whether it got as far as the file that decides."""
        last = self._keys[-1:]
        return any(_get(self._store, key, self._options) == self._files[key] for key in last)

    def put_back(self) -> None:
        """For Icechunk, where removing a document removes what it describes."""
        for key in self._keys:
            _restore(self._store, key, self._before[key])

    def _put(self, key: str) -> None:
        self._store.put(key, [self._files[key]])


def recover(store: Store, options: Options) -> None:
    """Undo a journal that was cut short, except where someone has written since. Hold the lock."""
    if (journal := _get(store, KEY, options)) is None:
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
            if _digest(_get(store, key, options) or b"") == digest:
                _restore(store, key, old)
        store.flush(key for key, _, _ in others)
    store.delete(KEY)


def _get(store: Store, key: str, options: Options) -> bytes | None:
    data = read_metadata(store, key, options.limits)
    return None if data is None else bytes(data)


def _restore(store: Store, key: str, old: bytes | None) -> None:
    if old is None:
        store.delete(key)
    else:
        store.put(key, [old])


def _text(content: bytes | None) -> str | None:
    return None if content is None else content.decode("latin-1")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _depth(key: str) -> int:
    return key.count("/")
