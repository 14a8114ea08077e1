"""The store that holds a rechunk's values between its passes."""

from __future__ import annotations

import tempfile
import uuid
from contextlib import suppress
from typing import Any

from xr_backend.errors import StoreError, UnsupportedError
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store
from xr_backend.stores.local import LocalStore
from xr_backend.stores.resolve import open_store
from xr_backend.write.commit.area import Area


def temporary_area(
    target: Store, own: Area | None, options: Options, storage_options: Any, *, local: bool
) -> Area:
    """It is not open yet. `own` is the write's area, and `local` says where the tasks run."""
    name, given = f".xr_backend-{uuid.uuid4().hex}", options.write.temp_store
    if given is not None:
        scheme = target.name.partition("://")[0]
        alike = isinstance(given, str) and given.startswith(f"{scheme}://")
        store = open_store(given, options, storage_options if alike else None, writable=True)
        return Area(store.volatile(), name)
    if local and not isinstance(target, LocalStore):
        return Area(LocalStore(tempfile.gettempdir()).volatile(), name)
    if not target.takes_any_key:
        raise UnsupportedError(
            "Rechunking needs a temporary store that every worker sees. Name a folder or a URL "
            "with temp_store=."
        )
    return Area(target.volatile(), name if own is None else own.key("temp"))


def remove(area: Area) -> None:
    with suppress(StoreError):
        area.close()
        area.remove()
