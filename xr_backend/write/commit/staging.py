"""A local folder that is built aside, and then takes another's place."""

from __future__ import annotations

import ctypes
import os
import shutil
import sys
from contextlib import suppress

from xr_backend.errors import StoreError
from xr_backend.stores.files import failure
from xr_backend.stores.local import LocalStore

_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD; RENAME_EXCHANGE, and RENAME_SWAP on macOS


class Staging:
    """`store` takes the keys that the real store would. Its folder `path` is the one to swap in."""

    def __init__(self, real: LocalStore, path: str) -> None:
        self._target = os.path.realpath(os.path.join(real.root, path))
        if os.path.ismount(self._target):
            raise StoreError(
                f"{self._target!r} is a mount point, and cannot be replaced in one step. Empty it "
                "first, or write to a folder inside it."
            )
        parent, name = os.path.split(self._target)
        self._holder = os.path.join(parent, f".{name[:50]}.{os.urandom(8).hex()}.partial")
        self._old = os.path.join(self._holder, "old")
        self.store = LocalStore(os.path.join(self._holder, "new"))
        self.store.name = real.name
        self._new = os.path.normpath(os.path.join(self.store.root, path))

    def swap(self) -> None:
        try:
            with suppress(OSError):
                shutil.copymode(self._target, self._new)
            if not _exchange(self._new, self._target):
                os.rename(self._target, self._old)
                os.rename(self._new, self._target)
        except OSError as error:
            raise failure("replace", error, self._target) from error

    def remove(self) -> None:
        """Delete whichever version is not in place. If neither is, the old one goes back."""
        if os.path.exists(self._old) and not os.path.exists(self._target):
            os.rename(self._old, self._target)
        if not (os.path.exists(self._old) and os.path.exists(self._new)):
            shutil.rmtree(self._holder, ignore_errors=True)


def _exchange(first: str, second: str) -> bool:
    """Swap two folders in one step, if the system and the file system can."""
    if sys.platform == "win32":
        return False
    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(_CURRENT_FOLDER, one, _CURRENT_FOLDER, other, _EXCHANGE)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(one, other, _EXCHANGE)
