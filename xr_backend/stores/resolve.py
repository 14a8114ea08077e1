"""Turn whatever a user passes as a store into one of ours."""

from __future__ import annotations

import os
from typing import Any

from xr_backend.errors import NotFoundError
from xr_backend.options import Options
from xr_backend.stores.base import Store
from xr_backend.stores.local import LocalStore


def open_store(
    source: Any,
    options: Options,
    storage_options: dict[str, Any] | None = None,
    *,
    writable: bool = False,
) -> Store:
    if isinstance(source, Store):
        return source
    path = os.path.abspath(os.path.expanduser(os.fsdecode(source)))
    if not writable and not os.path.exists(path):
        raise NotFoundError(f"{path!r} does not exist.")
    return LocalStore(path)
