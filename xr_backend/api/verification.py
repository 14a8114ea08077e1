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
    """Check a store or file for damage, by reading its metadata and decoding every chunk.

    Parameters
    ----------
    store : str, path, mapping or store object
        Whatever `open_zarr` opens.
    path : str, default: ""
        The group or array to check, with all below it. By default, the whole store.
    storage_options : dict, optional
        fsspec's options for a URL.
    zarr_format : {2, 3}, optional
        The Zarr version to read. By default it is detected.
    progress : bool, default: True
        Whether a terminal shows a progress bar.
    extra_codecs : str or list of str, optional
        The ids of other packages' codecs that may be loaded.

    Returns
    -------
    Report
        It lists what is `damaged`, what is `missing`, and what is `unsupported` and so was not
        checked. Its `ok` is false if anything is damaged or unsupported.

    Raises
    ------
    NotFoundError, StoreError
        If there is no such store, or its server fails. Damage is reported, and not raised.

    Examples
    --------
    >>> import xr_backend as xb
    >>> xb.verify("era.zarr").ok
    True
    """
    options = Options.resolve(
        missing_chunks="fill", chunk_cache=0, io="buffered", extra_codecs=extra_codecs
    )
    opened = open_store(store, options, storage_options)
    with Location(opened.name), progress_bar("Verifying", show=progress) as show:
        return check_store(opened, as_path(path), options, zarr_format, show)
