"""A folder on a local or mounted file system."""

from __future__ import annotations

import os
from collections.abc import Hashable

from xr_backend.stores.base import Reader, Store
from xr_backend.stores.files import FileReader, failure
from xr_backend.stores.keys import as_prefix, checked


class LocalStore(Store):
    max_gap = 32 * 2**10

    def __init__(self, root: str) -> None:
        self.root = self.name = self.identity = os.path.abspath(root)
        self._prefix = os.path.join(self.root, "")

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        return FileReader(self._prefix + checked(key), version)

    def folders(self, path: str) -> list[str]:
        try:
            with os.scandir(self._prefix + as_prefix(path)) as entries:
                return sorted(entry.name for entry in entries if entry.is_dir())
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise failure("list", error) from error
