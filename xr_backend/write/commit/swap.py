"""Putting a folder that was built in a write's area in the place of a stored one."""

from __future__ import annotations

import ctypes
import glob
import json
import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import groupby

from xr_backend.catalog.zarr.documents import Json
from xr_backend.runtime import threads
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store
from xr_backend.stores.files import failure
from xr_backend.stores.keys import METADATA, as_path
from xr_backend.stores.local import LocalStore, flush_folder
from xr_backend.write.commit import journal, tree
from xr_backend.write.commit.area import Area
from xr_backend.write.commit.change import content

_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD; RENAME_EXCHANGE, and RENAME_SWAP on macOS
_NAME_LENGTH = 50
_RECORD = "swapping"


class Swap(ABC):
    """The steps come in the order of the methods. All but the first need the metadata locked."""

    is_final = False  # whether `take_away` has left nothing for the write to do

    def __init__(self, area: Area, options: Options, path: str) -> None:
        self.area, self.store, self.options, self.path = area, area.store, options, path

    @classmethod
    def of(cls, area: Area, options: Options, path: str) -> Swap:
        store = area.store
        if isinstance(store, LocalStore):
            folder = os.path.realpath(os.path.join(store.root, path))
            if not os.path.ismount(folder):
                return _ByRenaming(area, options, path, store, folder)
        return _ByCopying(area, options, path)

    @abstractmethod
    def prepare(self, documents: Mapping[str, Json], summarised: list[str]) -> None: ...

    @abstractmethod
    def take_away(self) -> None:
        """From now on, no reader finds the old arrays."""

    def bring_in(self) -> None:  # noqa: B027 - unless it came as the old went
        """Only the documents are then left to write."""

    @abstractmethod
    def undo(self) -> None: ...

    def discard(self) -> None:  # noqa: B027 - unless it lies in the area
        """Delete whichever version is not in place."""


class _ByRenaming(Swap):
    """The new folder first moves beside the old, since the area may be inside that."""

    def __init__(
        self, area: Area, options: Options, path: str, store: LocalStore, folder: str
    ) -> None:
        super().__init__(area, options, path)
        self._built, self._folder = store.under(area.key("new")), folder
        parent, name = os.path.split(folder)
        self._holder = os.path.join(parent, f".{name[:_NAME_LENGTH]}.{os.urandom(8).hex()}.partial")
        self._other, self._between = (os.path.join(self._holder, n) for n in ("new", "old"))
        self._inode: int | None = None  # the new folder's

    def prepare(self, documents: Mapping[str, Json], summarised: list[str]) -> None:
        built = self._built
        sweep(self.store, self.path)
        built.flush(built.keys(self.path))
        own = {path: each for path, each in documents.items() if tree.is_under(path, self.path)}
        tree.journal_of(built, self.options, own, [] if self.path else summarised).apply()
        try:
            os.mkdir(self._holder)
            shutil.move(os.path.normpath(os.path.join(built.root, self.path)), self._other)
            with suppress(OSError):
                shutil.copymode(self._folder, self._other)
            self._inode = os.stat(self._other).st_ino
        except OSError as error:
            raise failure("replace", error, self._folder) from error

    def take_away(self) -> None:
        self._exchange()
        self.is_final = not self.path

    def undo(self) -> None:
        if not os.path.exists(self._folder) and os.path.exists(self._between):
            os.rename(self._between, self._folder)
        elif os.stat(self._folder).st_ino == self._inode:
            if os.path.exists(self._between):
                os.rename(self._between, self._other)
            self._exchange()

    def discard(self) -> None:
        if os.path.exists(self._folder):
            shutil.rmtree(self._holder, ignore_errors=True)

    def _exchange(self) -> None:
        try:
            if not _exchange(self._other, self._folder):
                os.rename(self._folder, self._between)
                os.rename(self._other, self._folder)
                os.rename(self._between, self._other)
        except OSError as error:
            raise failure("replace", error, self._folder) from error
        if self._built.flushes:
            flush_folder(os.path.dirname(self._folder))


class _ByCopying(Swap):
    """Meanwhile the folder is marked as unfinished, so that it never opens with chunks missing."""

    def prepare(self, documents: Mapping[str, Json], summarised: list[str]) -> None:
        old = [key for key in content(self.store, self.path) if key != journal.KEY]
        self._copy((key, self.area.key(f"old/{key}")) for key in old)
        self.store.flush(self.area.key(f"old/{key}") for key in old)

    def take_away(self) -> None:
        tree.mark_unfinished(self.store, self.path)
        self._clear()

    def bring_in(self) -> None:
        keys = self._kept("new")
        self._copy((self.area.key(f"new/{key}"), key) for key in keys)
        self.store.flush(keys)

    def undo(self) -> None:
        if not tree.is_unfinished(self.store, self.options, self.path):
            return
        self._clear()
        keys, mark = self._kept("old"), tree.key_of(self.path)
        for _, alike in groupby(sorted(keys, key=_shows_more), _shows_more):
            self._copy((self.area.key(f"old/{key}"), key) for key in alike)
            self.store.flush(keys)
        if mark not in keys:  # it was Zarr v2
            self.store.delete(mark)

    def _clear(self) -> None:
        keys = set(content(self.store, self.path)) - {tree.key_of(self.path)}
        for _, alike in groupby(sorted(keys, key=_shows_more, reverse=True), _shows_more):
            self.store.delete(*alike)
        for name in self.store.folders(self.path) or ():
            if not name.startswith("."):
                self.store.delete_tree(f"{self.path}/{name}")

    def _kept(self, version: str) -> list[str]:
        prefix = self.area.key(version) + "/"
        return [key.removeprefix(prefix) for key in self.store.keys(prefix + self.path)]

    def _copy(self, pairs: Iterable[tuple[str, str]]) -> None:
        width = self.store.at_once(self.options)
        threads.fetch_each(lambda pair: self.store.copy(*pair), pairs, width)


def sweep(store: Store, path: str) -> None:
    """Remove what killed swaps have left beside a local folder, unless it is the only version."""
    if isinstance(store, LocalStore):
        parent, name = os.path.split(folder := os.path.realpath(os.path.join(store.root, path)))
        if os.path.exists(folder) and len(name) < _NAME_LENGTH:
            pattern = f"{glob.escape(os.path.join(parent, f'.{name}.'))}{'[0-9a-f]' * 16}.partial"
            for holder in glob.glob(pattern):
                shutil.rmtree(holder, ignore_errors=True)


def record(area: Area, paths: list[str], summarised: list[str]) -> None:
    """Say what is about to be swapped, and which groups lose their consolidated metadata."""
    area.store.put(area.key(_RECORD), [json.dumps([paths, summarised]).encode()])
    area.store.flush([area.key(_RECORD)])


def recover(area: Area, options: Options) -> None:
    """Undo the swaps that are on record, unless their write was committed. Hold the lock."""
    if (data := area.store.get(area.key(_RECORD))) is None:
        return
    paths, summarised = json.loads(bytes(data))
    for path in map(as_path, paths):
        if any(area.store.keys(area.key(f"old/{path}"))):
            _ByCopying(area, options, path).undo()
    if summarised:
        tree.journal_of(area.store, options, {}, list(map(as_path, summarised))).apply()


def _shows_more(key: str) -> tuple[int, int]:
    """Chunks come first, then the documents of arrays, then those of the groups above them."""
    name = key.rpartition("/")[2]
    rank = 0 if name not in METADATA else 1 if name == ".zattrs" else 2
    return rank, rank and (name in (".zmetadata", "zarr.json")) - 2 * key.count("/")


def _exchange(first: str, second: str) -> bool:
    """Swap two folders in one step, if the system and the file system can."""
    if sys.platform == "win32":
        return False
    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(_CURRENT_FOLDER, one, _CURRENT_FOLDER, other, _EXCHANGE)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(one, other, _EXCHANGE)
