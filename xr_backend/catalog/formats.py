"""Choosing by format: how a store's nodes are found, and its arrays' chunks."""

from __future__ import annotations

from contextlib import suppress
from importlib.util import find_spec

from xr_backend.catalog.index import (
    Address,
    Cell,
    ChunkIndex,
    KeyBatches,
    ReferenceIndex,
    ShardIndex,
)
from xr_backend.catalog.netcdf import classic
from xr_backend.catalog.netcdf.file import File, UnknownFormat
from xr_backend.catalog.netcdf.metadata import FileMeta
from xr_backend.catalog.netcdf.nodes import FileGroup
from xr_backend.catalog.nodes import Node
from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.hierarchy import open_node
from xr_backend.errors import MetadataError, NotFoundError, UnsupportedError, XrBackendError
from xr_backend.runtime.location import Location
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Absent, Forbidden, Referring, Store
from xr_backend.stores.signatures import is_named_as_netcdf


def find_node(
    store: Store,
    path: str,
    options: Options,
    *,
    deep: bool = False,
    auto_complex: bool = False,
    consolidated: bool | None = None,
    zarr_format: int | None = None,
) -> Node:
    """The group or array at `path`. Only if `deep` are the groups below it sure to be there.

    Content decides the format. A name only decides what is tried first, since on a server each try
    is a round trip.
    """
    file, failure = None, None
    with Location(store.name):
        if tried := store.seems_a_file():
            try:
                file = File.at(store)
            except (Absent, UnknownFormat, Forbidden) as error:
                failure = error
        try:
            if file is None:
                return open_node(
                    store, path, options, consolidated=consolidated, zarr_format=zarr_format
                )
        except (NotFoundError, MetadataError, Forbidden) as error:
            if not tried:
                with suppress(Absent, XrBackendError):
                    file = File.at(store)
            if isinstance(failure, XrBackendError):
                raise failure from None
            if file is None:
                error.args += _hints(store) if isinstance(error, NotFoundError) else ()
                raise
        return _root(file, path, options, deep, auto_complex).find(path)


def reads_hdf5() -> bool:
    return all(map(find_spec, ("h5py", "h5netcdf")))


def _root(file: File, path: str, options: Options, deep: bool, auto_complex: bool) -> FileGroup:
    if file.is_classic:
        return classic.read_root(file, options.limits)
    if not reads_hdf5():
        raise UnsupportedError(
            "It is a NetCDF-4 or HDF5 file, which needs xr_backend's extra 'netcdf': "
            "pip install h5py h5netcdf"
        )
    from xr_backend.catalog.hdf5.groups import read_root

    return read_root(file, path, options, deep=deep, auto_complex=auto_complex)


def _hints(store: Store) -> tuple[str, ...]:
    """For what may have been taken for a NetCDF file."""
    if isinstance(store, Referring) and is_named_as_netcdf(store.name):
        return ("The file holds JSON, as a server's refusal does, and not NetCDF. Read it.",)
    with suppress(XrBackendError):
        keys = store.keys() if store.checks_objects else ()  # those of an archive
        if inner := next(filter(is_named_as_netcdf, keys), None):
            return (f"It is an archive. To read a file in it, open {f'{store.name}/{inner}'!r}.",)
    return ("Nor is there a file at this address.",) * store.seems_a_file()


def chunk_index(array: StoredArray, *, in_parts: bool = False) -> ChunkIndex:
    """For a read that takes whole chunks, or some of them `in_parts`."""
    meta, store = array.meta, array.store
    if isinstance(meta, FileMeta):
        return meta.layout.index(array, meta.file)
    if meta.sharding is not None:
        return ShardIndex(array, meta.sharding)
    if isinstance(store, Referring):
        return ReferenceIndex(array, store)
    # A batch tells no versions, which the cache goes by.
    batches = store.takes_batches and not (in_parts or array.options.chunk_cache)
    if batches and all(axis.is_regular for axis in meta.chunks):
        return KeyBatches(array)
    return ChunkIndex(array)


def forget_index(array: StoredArray, cell: Cell) -> None:
    """Make the next read of this shard fetch its index."""
    chunk_index(array).forget(Address(array.key(cell)))
