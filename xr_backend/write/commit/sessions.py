"""Writes to a store that takes only Zarr's own keys, and so has no room for a write's area.

An Icechunk session and a zip file that is being written are transactions of their own.
"""

from __future__ import annotations

import pickle
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from numpy.typing import NDArray

from xr_backend.errors import UnsupportedError, XrBackendError
from xr_backend.indexing.selection import Selection
from xr_backend.runtime.threads import CORES
from xr_backend.stores.base import Store
from xr_backend.stores.resolve import open_store
from xr_backend.write.commit import tree
from xr_backend.write.commit.change import Change
from xr_backend.write.commit.journal import Journal
from xr_backend.write.commit.routes import Direct, Route
from xr_backend.write.commit.transaction import Write
from xr_backend.write.shards.writer import Writer

_forks: WeakValueDictionary[str, _Fork] = WeakValueDictionary()


def session_of(store: Store) -> Any:
    """The Icechunk session that is the store, if it is one."""
    return getattr(getattr(store, "store", None), "session", None)


def check_cluster(store: Store) -> None:
    """Raise if the store is a session that other processes cannot write to."""
    if session_of(store) is not None and not _can_fork(session_of(store)):
        raise UnsupportedError(
            "Other processes can write to a session only with Icechunk 2 or later, and not to a "
            "fork. Use Dask's threads: dask.config.set(scheduler='threads')."
        )


class InPlace(Write):
    def __init__(self, change: Change) -> None:
        super().__init__(change)
        self._session = session_of(self.store)
        self._was_clean = self._session is not None and not self._session.has_uncommitted_changes
        self._journal: Journal | None = None
        self._backup: Store | None = None
        self._fork: _Fork | None = None
        self._last: list[tuple[Writer, Selection, NDArray[Any]]] = []

    def begin(self) -> None:
        self.change.premises.verify(self.store, self.options)
        if self.change.replaced and not self._was_clean and _can_fork(self._session):
            self._backup = open_store(self._session.fork().store, self.options)
        for path in (*self.change.replaced, *self.change.leftovers):
            self.store.delete_tree(path)
        if not self.store.consolidates:  # Icechunk takes chunks only for an array that it has
            self._describe()

    def put(self, writer: Writer, selection: Selection, values: NDArray[Any]) -> None:
        """They come last, since they are checked and tasks may yet fail."""
        self._last.append((writer, selection, values))

    def route(self, writer: Writer, selection: Selection) -> Route:
        if not _can_fork(self._session):
            return Direct(writer, None)
        self._fork = self._fork or _Fork(self._session.fork())
        return _Forked(replace(writer, array=replace(writer.array, store=None)), self._fork)  # type: ignore[arg-type]

    def commit(self, results: list[Any]) -> None:
        if self._fork is not None:
            self._session.merge(self._fork.session, *filter(None, results))
        for writer, selection, values in self._last:
            Direct(writer, None)(selection, values, CORES)
        if self.store.consolidates:
            self._describe()

    def abort(self) -> None:
        if self._was_clean and self.change.replaced:
            self._session.discard_changes()
        elif self._journal is not None and self._session is not None:
            with suppress(XrBackendError):
                self._journal.put_back()
        if (backup := self._backup) is not None:
            with suppress(XrBackendError):
                for path in self.change.replaced:
                    self.store.delete_tree(path)
                    for key in sorted(backup.keys(path), key=_documents_first):
                        self.store.put(key, [backup.get(key) or b""])

    def end(self) -> None:
        self._fork = None

    def _describe(self) -> None:
        change = self.change
        if documents := change.documents():
            self._journal = tree.journal_of(self.store, self.options, documents, change.summarised)
            self._journal.apply()


class _Fork:
    """A fork that carries only chunks: Icechunk does not merge changes of metadata faithfully."""

    def __init__(self, session: Any) -> None:
        self.session, self.name = session, uuid.uuid4().hex
        _forks[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.name, pickle.dumps(self.session))


def _arrive(name: str, pickled: bytes) -> _Fork | bytes:
    return _forks.get(name, pickled)


class _Forked:
    """In another process, each task writes to a copy of its own, and gives that back."""

    def __init__(self, writer: Writer, fork: _Fork | bytes) -> None:
        self._writer, self._fork = writer, fork

    def __call__(self, selection: Selection, values: NDArray[Any], width: int) -> Any:
        fork, array = self._fork, self._writer.array
        session = fork.session if isinstance(fork, _Fork) else pickle.loads(fork)
        array = replace(array, store=open_store(session.store, array.options))
        Direct(replace(self._writer, array=array), None)(selection, values, width)
        return None if isinstance(fork, _Fork) else session


def _documents_first(key: str) -> tuple[bool, int]:
    return not key.endswith("zarr.json"), key.count("/")


def _can_fork(session: Any) -> bool:
    """Icechunk 1 cannot fork a session once its metadata has changed."""
    if session is None:
        return False
    import icechunk

    return int(icechunk.__version__.partition(".")[0]) >= 2 and type(session) is icechunk.Session
