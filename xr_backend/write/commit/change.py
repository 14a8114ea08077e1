"""A change to a store's groups and arrays, which shows only once it is complete.

Chunks are written first and metadata last, so no array is ever described before it is whole.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from xr_backend.arrays import threads
from xr_backend.arrays.documents import Documents, join
from xr_backend.arrays.stored import StoredArray
from xr_backend.errors import StoreError, UnsupportedError, XrBackendError
from xr_backend.format import v3
from xr_backend.format.consolidated import is_name
from xr_backend.format.documents import Json
from xr_backend.options import Options
from xr_backend.stores.base import Absent, Store
from xr_backend.stores.keys import METADATA, as_prefix
from xr_backend.stores.local import LocalStore
from xr_backend.write.commit import journal, locks, tree
from xr_backend.write.commit.staging import Staging

_CHUNK_KEY = re.compile(r"(.*/)?c(/[0-9]+)*")


class Exists(StoreError, FileExistsError):
    """Something is where a write would go."""


class Change:
    """Say what is to change, then write the chunks inside `applying`. Nothing is lost before."""

    def __init__(self, store: Store, options: Options, *, consolidate: bool) -> None:
        """Unless `consolidate`, the root has consolidated metadata afterwards only if it had."""
        self.store, self.options = store, options
        self.documents: dict[str, Json] = {}
        self.doomed: list[str] = []  # folders whose present content goes
        self._summarised = [""] if consolidate else []
        self._claimed: list[str] = []
        self._staging: Staging | None = None
        self._width = options.remote.concurrency if store.remote else 1

    @property
    def destroys(self) -> bool:
        """Whether something is lost as soon as the change begins to be applied."""
        return bool(self.doomed) and self._staging is None

    def recover(self) -> None:
        """Undo what a killed writer left half described. Call it before reading the metadata."""
        with locks.metadata_lock(self.store):
            journal.recover(self.store, self.options)

    def claim(self, path: str, *, overwrite: bool | None, remedy: str) -> None:
        """Take the folder `path` for a new group or array. Only Zarr is ever overwritten.

        With `overwrite=None`, only the chunks that an unfinished write has left are.
        """
        if any(tree.is_under(path, top) for top in self._claimed):
            return
        self.check_parents(path)
        is_node = self._is_node(path)
        if is_node or any(True for _ in self.store.keys(path)):
            if not (is_node or self._is_leftover(path)):
                raise Exists(
                    f"{'/' + path!r} holds files but is not a Zarr group or array, so it is left "
                    "alone. Write somewhere else, or remove it yourself."
                )
            if not (overwrite or (overwrite is None and not is_node)):
                what = "exists already" if is_node else "holds the chunks of an unfinished write"
                raise Exists(f"{'/' + path!r} {what}. {remedy}")
            self.doomed.append(path)
            if is_node and isinstance(self.store, LocalStore):
                self._staging = Staging(self.store, path)
        self._claimed.append(path)

    def check_parents(self, path: str) -> None:
        for top in tree.ancestors(path):
            if top in self.documents:
                continue
            if self._has(join(top, ".zgroup")) or self._has(join(top, ".zarray")):
                raise only_v3()
            if (document := Documents(self.store, self.options).get(tree.key_of(top))) is not None:
                if document.get("node_type") != "group":
                    raise Exists(f"{'/' + top!r} is an array, not a group. Choose another path.")
                v3.check_group(document)

    def add(self, path: str, document: Json) -> None:
        for name in path.split("/") if path else ():
            if not is_name(name) or name in METADATA or name == journal.KEY:
                raise UnsupportedError(f"Zarr does not allow the name {name!r}. Rename it.")
        self.documents[path] = document

    def array(self, path: str) -> StoredArray:
        """An added array, as it will be once the change is applied."""
        meta = v3.parse_array(self.documents[path], self.options.limits)
        return StoredArray(self.store, path, meta, self.options)

    @contextmanager
    def applying(self) -> Iterator[Store]:
        """Gives the store to write chunks to. If the block fails, the change is taken back."""
        early = not self.store.consolidates  # Icechunk takes chunks only for an array that it has
        try:
            for path in self.doomed if self.destroys else ():
                self._clear(path)
            if early:
                self._commit()
            yield self._staging.store if self._staging else self.store
            if not early:
                self._commit()
        except BaseException:
            with suppress(XrBackendError):  # the first error is the one to report
                self._take_back()
            raise
        finally:
            if self._staging:
                self._staging.remove()

    def _commit(self) -> None:
        store, options, documents = self.store, self.options, self.documents
        if not documents:
            return
        with locks.metadata_lock(self.store):
            if self._staging is None:
                return tree.publish(store, options, documents, self._summarised)
            (path,) = self.doomed
            tree.publish(self._staging.store, options, documents, self._summarised)
            summarised = tree.unsummarise(store, options, path)
            self._staging.swap()
            if path:
                tree.publish(store, options, {path: documents[path]}, summarised + self._summarised)

    def _clear(self, path: str) -> None:
        """Empty a folder so that at no moment it opens with chunks missing."""
        store, prefix = self.store, as_prefix(path)
        if not (store.consolidates and self._is_node(path)):
            return store.delete_tree(path)
        with locks.metadata_lock(self.store):
            self._summarised += tree.unsummarise(store, self.options, path)
            tree.mark_unfinished(store, path)
        keys = set(store.keys(path)) - {tree.key_of(path)}
        for name in (".zmetadata", ".zgroup", "zarr.json", ".zarray"):
            described = sorted((k for k in keys if k.rpartition("/")[2] == name), key=len)
            threads.fetch_each(store.delete, described, self._width)
        for name, slash in {key[len(prefix) :].partition("/")[:2] for key in keys}:
            (store.delete_tree if slash else store.delete)(prefix + name)

    def _take_back(self) -> None:
        """Remove the chunks of arrays that never came to be, once the metadata is as it was."""
        if self._staging is not None or not self.documents:
            return
        fresh = [
            path
            for path, document in self.documents.items()
            if document["node_type"] == "array"
            and any(tree.is_under(path, top) for top in self._claimed)
        ]
        self.recover()
        for path in filter(self._is_leftover, fresh):
            self.store.delete_tree(path)

    def _is_leftover(self, path: str) -> bool:
        """Whether the folder holds chunks as we name them, and nothing else."""
        found = False
        for key in self.store.keys(path):
            if not (found := bool(_CHUNK_KEY.fullmatch(key))):
                break
        return found

    def _is_node(self, path: str) -> bool:
        names = ("zarr.json", ".zgroup", ".zarray")
        return any(threads.fetch_each(self._has, (join(path, n) for n in names), self._width))

    def _has(self, key: str) -> bool:
        try:
            with self.store.open(key) as reader:
                reader.read_all(self.options.limits.metadata_bytes)
        except Absent:
            return False
        return True


def only_v3() -> UnsupportedError:
    return UnsupportedError(
        "This is a Zarr v2 store. xr_backend writes values into its arrays, but adds and grows "
        "arrays only in v3. Turn it into v3 with `xr-backend convert`."
    )
