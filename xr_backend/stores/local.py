"""A folder on a local or mounted file system."""

from __future__ import annotations

import copy
import errno
import os
import re
import shutil
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from xr_backend.errors import XrBackendError
from xr_backend.stores.base import Absent, Parts, Reader, Store
from xr_backend.stores.files import FileReader, failure
from xr_backend.stores.keys import as_prefix, checked, partial_name
from xr_backend.stores.locks import FileLock, can_lock_files, make_folder

_UNFINISHED = re.compile(r"\.[0-9a-f]{16}\.partial|\..+\.lock")


class LocalStore(Store):
    max_gap = 32 * 2**10
    read_only: str | None = None

    def __init__(
        self, root: str, reader: type[FileReader] = FileReader, *, flushes: bool = True
    ) -> None:
        self.root = self.name = self.identity = os.path.abspath(root)
        self._prefix = os.path.join(self.root, "")
        self._reader, self.flushes = reader, flushes
        self._locks: bool | None = None

    def under(self, path: str) -> LocalStore:
        """The store that is this one's folder `path`."""
        store = LocalStore(self._prefix + as_prefix(path), self._reader, flushes=self.flushes)
        store.read_only = self.read_only
        return store

    def path(self, key: str) -> str:
        return self._prefix + checked(key)

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        return self._reader(self._prefix + checked(key), version)

    def open_root(self) -> Reader:
        if os.path.isdir(self.root):
            raise Absent(self.root)
        return self._reader(self.root)

    def seems_a_file(self) -> bool:
        return os.path.isfile(self.root)

    def plain_path(self, key: str) -> str | None:
        return self._prefix + (key and checked(key)) if self._reader is FileReader else None

    def place(self, path: str) -> str:
        return os.path.realpath(self._prefix + path).replace(os.sep, "/").rstrip("/") + "/"

    def folders(self, path: str) -> list[str]:
        return sorted(entry.name for entry in self._entries(as_prefix(path)) if entry.is_dir())

    def keys(self, path: str = "") -> Iterator[str]:
        pending: list[tuple[str, tuple[str, ...]]] = [(as_prefix(path), ())]
        while pending:
            prefix, above = pending.pop()
            if (real := os.path.realpath(self._prefix + prefix)) in above:
                continue  # a link to a folder that holds it
            for entry in self._entries(prefix):
                if entry.is_dir():
                    pending.append((f"{prefix}{entry.name}/", (*above, real)))
                elif not _UNFINISHED.fullmatch(entry.name):
                    yield prefix + entry.name

    def _entries(self, prefix: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._prefix + prefix) as entries:
                return list(entries)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise failure("list", error) from error

    def copy(self, source: str, key: str) -> None:
        """A second link will do, since no object is ever changed in place."""
        with suppress(OSError):
            make_folder(os.path.dirname(path := self.path(key)))
            return os.link(self.path(source), path, follow_symlinks=False)
        super().copy(source, key)

    def move(self, source: str, key: str) -> None:
        """In one step, and only while `source` is there."""
        self.check_writable()
        with _reporting("write", path := self.path(key)):
            make_folder(os.path.dirname(path))
            try:
                os.replace(self.path(source), path)
            except OSError as error:
                if error.errno != errno.EXDEV:  # a link leads to another file system
                    raise
                super().copy(source, key)

    def prune(self, path: str) -> None:
        with suppress(OSError):
            os.rmdir(self._prefix + as_prefix(path))

    def flush(self, keys: Iterable[str]) -> None:
        """Each file was flushed when it was put. That leaves the folders that name them."""
        folders = set()
        for key in keys if self.flushes else ():
            while key and (key := key.rpartition("/")[0]) not in folders:
                folders.add(key)
        paths = [self._prefix + folder for folder in sorted(folders, reverse=True)]
        for path in [*paths, os.path.dirname(self.root)] if paths else ():
            flush_folder(path)

    def volatile(self) -> LocalStore:
        store = copy.copy(self)
        store.flushes, store._reader = False, FileReader
        return store

    def arbitrates(self, path: str = "") -> bool:
        if self._locks is None:
            with _reporting("open", self.root):
                self._locks = can_lock_files(self.root)
        return self._locks

    @contextmanager
    def exclusive(self, key: str) -> Iterator[None]:
        folder, name = os.path.split(path := self.path(key))
        with super().exclusive(key), ExitStack() as stack:
            if self.arbitrates():
                with _reporting("write", path):
                    lock = FileLock.take(os.path.join(folder, f".{name}.lock"), wait=True)
                assert lock is not None
                stack.callback(lock.release)
            yield

    def tag(self, key: str) -> Hashable | None:
        with _reporting("open", path := self.path(key)):
            try:
                status = os.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def put_if(self, key: str, parts: Parts, tag: Hashable | None) -> Hashable:
        self.put(key, parts)
        return self.tag(key)

    def move_if(self, source: str, key: str, tag: Hashable | None) -> Hashable:
        self.move(source, key)
        return self.tag(key)

    def _put(self, key: str, parts: Parts) -> None:
        folder = os.path.dirname(path := self._prefix + key)
        unfinished = os.path.join(folder, partial_name())
        with _reporting("write", path):
            try:
                with _create(unfinished) as file:
                    file.writelines(parts)
                    if self.flushes:
                        file.flush()
                        os.fsync(file.fileno())
                os.replace(unfinished, path)
            except BaseException:
                with suppress(OSError):
                    os.unlink(unfinished)
                raise

    def _delete(self, keys: list[str]) -> None:
        for key in keys:
            with _reporting("delete"), suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(self._prefix + key)

    def _delete_tree(self, path: str) -> None:
        """The root folder stays. A link is removed, and what it points to is left alone."""
        prefix = as_prefix(path)
        tops = [self._prefix + prefix[:-1]] if prefix else [e.path for e in self._entries("")]
        for top in tops:
            with _reporting("delete"), suppress(FileNotFoundError, NotADirectoryError):
                if os.path.isdir(top) and not os.path.islink(top):
                    shutil.rmtree(top)
                else:
                    os.unlink(top)


def flush_folder(path: str) -> None:
    """Not every system and file system can, and not every folder above a store may be opened."""
    with (
        _reporting("flush", path),
        suppress(FileNotFoundError, NotADirectoryError, PermissionError),
    ):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP, errno.EROFS):
                raise
        finally:
            os.close(descriptor)


def _create(path: str) -> BinaryIO:
    while True:
        try:
            return open(path, "xb", buffering=2**18)
        except FileNotFoundError:
            make_folder(os.path.dirname(path))


@contextmanager
def _reporting(action: str, path: str | None = None) -> Iterator[None]:
    try:
        yield
    except XrBackendError:
        raise
    except OSError as error:
        raise failure(action, error, path) from error
