"""h5py, on the bytes of our own stores, and with our own errors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import h5py

from xr_backend.catalog.netcdf.file import COPY_AGAIN, File, FileObject
from xr_backend.errors import CorruptDataError, StoreError, XrBackendError
from xr_backend.runtime.garbage import collection_paused
from xr_backend.stores.local import LocalStore

# h5py maps HDF5's errors to these, whatever their cause.
FAILURES = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)

_CUT_OFF = re.compile(r"truncated file: eof = (\d+),.*stored_eof = (\d+)")


def is_on_disk(file: File) -> bool:
    return isinstance(file.store, LocalStore)


@contextmanager
def opened(
    file: File, *, by_path: bool = False, signatures: list[bytes] | None = None
) -> Iterator[h5py.Group]:
    """The root group. Only `by_path` can HDF5 find the other files that this one names.

    h5py holds its one lock while we wait for a server. A thread that we wait on, such as fsspec's,
    would need that lock to collect any of h5py's objects, and so would hang.
    """
    with file.open() as reader, collection_paused() if file.store.remote else nullcontext():
        stream, failure = FileObject(file, reader, signatures), None
        try:
            with h5py.File(file.store.name if by_path else stream, "r") as handle:
                yield handle["/"]
        except (XrBackendError, *FAILURES, SystemError) as error:
            failure = translated(error)
        reader.confirm()
        if problem := stream.failure or failure:
            raise problem.with_traceback(None)


def translated(error: Exception) -> XrBackendError:
    """Without the frames that it came through, which hold h5py's objects."""
    if isinstance(error, XrBackendError):
        error.__context__ = None
        return error.with_traceback(None)
    said = ascii(" ".join(map(str, error.args)))[1:-1][:300]
    if sizes := _CUT_OFF.search(said):
        return CorruptDataError(
            f"The file is cut off: it has {sizes[1]} of its {sizes[2]} bytes. {COPY_AGAIN}"
        )
    if "already open for write" in said:
        return StoreError(
            "The file is marked as open for writing. Close it there or, if its writer has died, "
            "run `h5clear -s` on a copy."
        )
    return CorruptDataError(
        f'The file is damaged, cut off or still being written: HDF5 says "{said}". {COPY_AGAIN}'
    )
