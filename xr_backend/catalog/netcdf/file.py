"""One version of a file. It is opened for each read, so a dataset holds no descriptor."""

from __future__ import annotations

import io
import uuid
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from xr_backend.errors import NotFoundError
from xr_backend.runtime import cache
from xr_backend.stores.base import Absent, Changed, Reader, Store
from xr_backend.stores.signatures import HDF5, is_netcdf, what_else

REOPEN = (
    "The file was written to, replaced or removed after it was opened, and its old metadata must "
    "not be used with it. Open it again."
)
COPY_AGAIN = "Download or copy the file again."

_BLOCK = 2**17  # of a remote file's metadata, which takes about as long to ask for as to receive
_AHEAD = 3  # blocks, where metadata runs on from the block before
_FIRST_USER_BLOCK = 512


class UnknownFormat(NotFoundError):
    """There is a file, but of no format that we read."""


@dataclass(frozen=True, eq=False)
class File:
    store: Store
    size: int
    mark: Hashable | None
    base: int  # where HDF5 starts, after a block of the writer's own
    is_classic: bool
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # new with each open

    @classmethod
    def at(cls, store: Store) -> File:
        """The file at the store's own address. Raises `Absent` if there is none."""
        with store.open_root() as reader:
            head = reader.read(0, _BLOCK if store.remote else _FIRST_USER_BLOCK)
            base, size = 0, reader.size or 0
            while not (base == 0 and is_netcdf(head)):
                base = 2 * base or _FIRST_USER_BLOCK
                if base >= size:
                    raise UnknownFormat(
                        f"This is a file, but not NetCDF, HDF5 or a Zarr store. {what_else(head)}"
                    )
                if (head[base : base + 8] or reader.read(base, base + 8)) == HDF5:
                    break
            file = cls(store, size, reader.mark, base, not base and head[:3] == b"CDF")
        if store.remote:
            file._keep(0, head)
        return file

    def open(self) -> Reader:
        """A reader that gives this version's bytes, or raises `Changed`."""
        try:
            reader = self.store.open_root()
        except Absent:
            raise Changed() from None
        try:
            reader.pin(self.mark)
        except Changed:
            reader.close()
            raise
        return reader

    def read(self, reader: Reader, start: int, stop: int) -> bytes | memoryview:
        """Metadata, which is in many small pieces. A server is asked for blocks, which are kept."""
        stop = min(stop, self.size)
        if not self.store.remote or not 0 < stop - start <= _BLOCK:
            return reader.read(start, stop)
        numbers = range(start // _BLOCK, (stop - 1) // _BLOCK + 1)
        return b"".join(
            self._block(reader, n)[max(0, start - n * _BLOCK) : stop - n * _BLOCK] for n in numbers
        )

    def _block(self, reader: Reader, number: int) -> bytes | memoryview:
        if (block := cache.INDEXES.get((self.token, number))) is not None:
            return block
        count = _AHEAD if cache.INDEXES.get((self.token, number - 1)) else 1
        data = reader.read(number * _BLOCK, (number + count) * _BLOCK)
        self._keep(number, data)
        return data[:_BLOCK]

    def _keep(self, first: int, data: memoryview) -> None:
        for number, at in enumerate(range(0, len(data), _BLOCK), first):
            block = bytes(data[at : at + _BLOCK])
            cache.INDEXES.put((self.token, number), block, len(block), cache.INDEX_BYTES)


class FileObject(io.RawIOBase):
    """The file from its `base` on, for a parser."""

    failure: BaseException | None = None  # the first, which a library may turn into one of its own

    def __init__(self, file: File, reader: Reader, signatures: list[bytes] | None = None) -> None:
        """The first four bytes of each read are added to `signatures`."""
        self._file, self._reader, self._signatures, self._at = file, reader, signatures, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._file.size - self._file.base)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        start = self._file.base + self._at
        try:
            data = self._file.read(self._reader, start, start + len(buffer))
        except BaseException as error:
            self.failure = self.failure or error
            raise
        if self._signatures is not None:
            self._signatures.append(bytes(data[:4]))
        memoryview(buffer).cast("B")[: len(data)] = data
        self._at += len(data)
        return len(data)
