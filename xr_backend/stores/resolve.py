"""Turn whatever a user passes as a store into one of ours. Libraries are imported on demand."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from typing import Any

from xr_backend.errors import UnsupportedError
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store
from xr_backend.stores.mappings import MappingStore
from xr_backend.stores.signatures import is_netcdf
from xr_backend.stores.streams import StreamStore
from xr_backend.stores.subtree import subtree
from xr_backend.stores.urls import from_filesystem, from_path, from_url, is_url

_FSSPEC_FILES = {("fsspec", "OpenFile"), ("fsspec", "AbstractBufferedFile")}


def open_store(
    source: Any,
    options: Options,
    storage_options: Mapping[str, Any] | None = None,
    *,
    writable: bool = False,
) -> Store:
    """The store at `source`. A `writable` one need not exist, and is not created here."""
    check_storage_options(source, storage_options)
    if isinstance(source, str) and is_url(source):
        store = from_url(source, options, dict(storage_options or {}), writable)
    else:
        store = _from_object(source, options, writable)
    if writable:
        store.check_writable()
    return store


class _NeedsUrl(UnsupportedError, TypeError):
    """zarr-python raises a TypeError."""


def check_storage_options(source: Any, given: object, name: str = "storage_options") -> None:
    """`name` is the keyword or the flag by which they were given."""
    if given and not (isinstance(source, str) and is_url(source)):
        raise _NeedsUrl(f"{name} applies only to a URL. Leave it out.")


def _from_object(source: Any, options: Options, writable: bool) -> Store:
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(source).__mro__}
    packages = {package for package, _ in kinds}
    if isinstance(source, Store):
        return source
    if "upath" in packages and source.protocol:
        return from_url(str(source), options, dict(source.storage_options), writable)
    if isinstance(source, memoryview | bytearray) or (
        isinstance(source, bytes) and _is_content(source)
    ):
        return StreamStore(io.BytesIO(source))
    if not kinds.isdisjoint(_FSSPEC_FILES):  # ranges are fetched side by side, past its buffer
        return from_filesystem(source.fs, source.path, options, writable)
    if isinstance(source, str | bytes | os.PathLike):
        return from_path(os.fsdecode(source), options, writable)
    if ("fsspec", "FSMap") in kinds:
        return from_filesystem(source.fs, source.root, options, writable)
    if ("zarr", "Store") in kinds:
        return _from_zarr(source, options, writable)
    if ("zarr", "StorePath") in kinds:
        return subtree(_from_zarr(source.store, options, writable), source.path)
    if "zarr" in packages and hasattr(source, "store_path"):  # a group or an array
        return _from_object(source.store_path, options, writable)
    if ("icechunk", "Session") in kinds:
        return _from_zarr(source.store, options, writable)
    if "obstore" in packages:
        return _from_obstore(source, options, writable)
    if isinstance(source, Mapping) and "xarray" not in packages:
        return MappingStore(source)
    if hasattr(source, "read") and hasattr(source, "seek"):
        return StreamStore(source)
    raise UnsupportedError(
        f"A {type(source).__name__} is not a store. Pass a path, a URL, an open file, a mapping, "
        "an Icechunk session, or a store of zarr-python, obstore or fsspec."
    )


def _is_content(given: bytes) -> bool:
    """Whether these are a file's bytes, and not its path."""
    return is_netcdf(given) or b"\0" in given


def _from_obstore(source: Any, options: Options, writable: bool) -> Store:
    if type(source).__name__ == "LocalStore":
        return from_path(str(source.prefix or os.sep), options, writable)
    from xr_backend.stores.objects import ObjectStore

    return ObjectStore(source, options.remote)


def _from_zarr(source: Any, options: Options, writable: bool) -> Store:
    """zarr-python's own stores are read at their source. A subclass may do more, so it is asked."""
    from zarr import storage

    from xr_backend.stores.zarr_stores import READ_ONLY, ZarrStore

    kind = type(source)
    if kind is storage.LocalStore:
        store = from_path(os.path.abspath(source.root), options, writable)
    elif kind is storage.MemoryStore and hasattr(source, "_store_dict"):
        store = MappingStore(source._store_dict, "MemoryStore")
    elif kind is storage.ObjectStore:
        store = _from_obstore(source.store, options, writable)
    elif kind is storage.FsspecStore:
        store = from_filesystem(source.fs, source.path, options, writable)
    elif kind is storage.ZipStore and _is_plain_zip(source):
        store = from_path(os.path.abspath(source.path), options, False)
    else:
        return ZarrStore(source, options.remote)
    if source.read_only:
        store.read_only = READ_ONLY
    return store


def _is_plain_zip(source: Any) -> bool:
    """Whether it is a finished file that needs nothing but deflate."""
    return getattr(source, "_zmode", "") == "r" and source.path and source.compression in (0, 8)
