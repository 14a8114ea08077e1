"""A folder on a local or mounted file system."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Hashable, Iterator
from contextlib import suppress

from xr_backend.stores.base import Parts, Reader, Store
from xr_backend.stores.files import FileReader, failure
from xr_backend.stores.keys import as_prefix, checked

_UNFINISHED = re.compile(r"\.[0-9a-f]{16}\.partial")


class LocalStore(Store):
    max_gap = 32 * 2**10
    read_only: str | None = None

    def __init__(self, root: str, reader: type[FileReader] = FileReader) -> None:
        self.root = self.name = self.identity = os.path.abspath(root)
        self._prefix = os.path.join(self.root, "")
        self._reader = reader

    def under(self, path: str) -> LocalStore:
        """The store that is this one's folder `path`."""
        store = LocalStore(self._prefix + as_prefix(path), self._reader)
        store.read_only = self.read_only
        return store

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        return self._reader(self._prefix + checked(key), version)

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

    def _put(self, key: str, parts: Parts) -> None:
        path = self._prefix + key
        try:
            try:
                _publish(path, parts)
            except FileNotFoundError:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                _publish(path, parts)
        except OSError as error:
            raise failure("write", error, path) from error

    def _delete(self, keys: list[str]) -> None:
        for key in keys:
            try:
                with suppress(FileNotFoundError, NotADirectoryError):
                    os.unlink(self._prefix + key)
            except OSError as error:
                raise failure("delete", error) from error

    def _delete_tree(self, path: str) -> None:
        """The root folder stays. A link is removed, and what it points to is left alone."""
        prefix = as_prefix(path)
        tops = [self._prefix + prefix[:-1]] if prefix else [e.path for e in self._entries("")]
        for top in tops:
            try:
                with suppress(FileNotFoundError, NotADirectoryError):
                    if os.path.isdir(top) and not os.path.islink(top):
                        shutil.rmtree(top)
                    else:
                        os.unlink(top)
            except OSError as error:
                raise failure("delete", error) from error


def _publish(path: str, parts: Parts) -> None:
    unfinished = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.partial")
    try:
        with open(unfinished, "xb", buffering=2**18) as file:
            file.writelines(parts)
        os.replace(unfinished, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(unfinished)
        raise
