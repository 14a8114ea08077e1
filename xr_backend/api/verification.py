"""Check a whole store, and report what is damaged, unsupported or absent."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from xr_backend.api.progress import progress_bar
from xr_backend.check.findings import Report
from xr_backend.check.store import check_store
from xr_backend.runtime.location import Location
from xr_backend.runtime.options import Options
from xr_backend.stores.keys import as_path
from xr_backend.stores.resolve import open_store


def verify(
    store: Any,
    path: str = "",
    *,
    storage_options: dict[str, Any] | None = None,
    zarr_format: int | None = None,
    progress: bool = True,
    extra_codecs: str | Iterable[str] | None = None,
) -> Report:
    """Check the metadata of the group or array at `path`, and decode every chunk below it.

    Damage is reported and not raised, and so is what cannot be checked, such as an array whose
    codec is neither ours nor among `extra_codecs`. Either makes the report's `ok` false. A store
    that is not there, or a server that fails, is an error. The progress bar is shown only on a
    terminal.
    """
    options = Options.resolve(
        missing_chunks="fill", chunk_cache=0, io="buffered", extra_codecs=extra_codecs
    )
    opened = open_store(store, options, storage_options)
    with Location(opened.name), progress_bar("Verifying", show=progress) as show:
        return check_store(opened, as_path(path), options, zarr_format, show)
