"""A zip file, read in place wherever it is."""

from __future__ import annotations

import io
import struct
import threading
import zipfile
import zlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from xr_backend.errors import CorruptDataError, NotFoundError, UnsupportedError
from xr_backend.runtime.options import Limits
from xr_backend.stores.base import Absent, Allocate, Changed, Reader, SizedReader, Store
from xr_backend.stores.keys import METADATA, as_prefix, checked, folders_of, inside, is_safe

_HEADER = struct.Struct("<4s22xHH")  # an entry's signature, and the lengths of its name and extras
_REMEDY = "Copy or make the zip file again."


@dataclass(frozen=True)
class _Directory:
    mark: Hashable
    entries: dict[str, zipfile.ZipInfo]
    top: str = ""  # the zipped folder that `entries` lie in, which a path may also name
    starts: dict[str, int] = field(default_factory=dict)  # where data starts, once it is known


class ZipStore(Store):
    """The object `key` of another store. It holds no file open between reads."""

    read_only = "A zip file cannot be changed in place."

    def __init__(self, holder: Store, key: str, limits: Limits) -> None:
        self._holder, self._key, self._limits = holder, key, limits
        self.name, self.identity = f"{holder.name.rstrip('/')}/{key}", (holder.identity, key)
        self.remote, self.max_gap = holder.remote, holder.max_gap
        self._known: _Directory | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_known": None}

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        checked(key)
        archive, directory = self._open_archive()
        try:
            if version is not None and version != archive.version:
                raise Changed()
            key = key if key in directory.entries else key.removeprefix(directory.top)
            if key not in directory.entries:
                raise Absent(key)
            return _EntryReader(archive, directory, key, self._limits)
        except BaseException:
            archive.close()
            raise

    def folders(self, path: str) -> list[str]:
        return folders_of(as_prefix(path), self.keys(path))

    def keys(self, path: str = "") -> Iterator[str]:
        archive, directory = self._open_archive()
        archive.close()
        prefix = as_prefix(path)
        for spelling in (prefix, prefix.removeprefix(directory.top)):
            if found := [prefix + rest for rest in inside(spelling, directory.entries)]:
                break
        return iter(found)

    def _open_archive(self) -> tuple[Reader, _Directory]:
        try:
            archive = self._holder.open(self._key)
            archive.stat()
        except Absent:
            raise NotFoundError(f"{self.name!r} does not exist.") from None
        if (known := self._known) is None or known.mark != archive.mark:
            known = self._known = _Directory(archive.mark, *self._list(archive))
        return archive, known

    def _list(self, archive: Reader) -> tuple[dict[str, zipfile.ZipInfo], str]:
        try:
            with zipfile.ZipFile(_File(archive, self._limits)) as file:  # type: ignore[call-overload]
                infos = file.infolist()
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError, struct.error) as error:
            archive.close()
            raise CorruptDataError(f"{self.name!r} is not a whole zip file. {_REMEDY}") from error
        # Of two entries with one name the later counts, since writers replace by appending.
        entries = {info.filename.replace("\\", "/").removeprefix("./"): info for info in infos}
        entries = {name: info for name, info in entries.items() if is_safe(name)}
        tops = set(folders_of("", entries)) - {"__MACOSX"}
        if len(tops) == 1 and METADATA.isdisjoint(entries):  # the store's folder was zipped
            top = f"{tops.pop()}/"
            return {rest: entries[top + rest] for rest in inside(top, entries)}, top
        return entries, ""


class _EntryReader(SizedReader):
    def __init__(self, archive: Reader, directory: _Directory, key: str, limits: Limits) -> None:
        self._archive, self._starts, self._key, self._limits = (
            archive,
            directory.starts,
            key,
            limits,
        )
        self._info = info = directory.entries[key]
        self.size, self.version, self.mark = info.file_size, archive.version, archive.mark
        self._inflated: memoryview | None = None
        self._lock = threading.Lock()
        if info.flag_bits & 1 or info.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise UnsupportedError(
                f"The zip entry {key!r} is encrypted, or compressed with something other than "
                "deflate. Unpack the zip file, or open it as 'zip::PATH'."
            )

    def read(self, start: int, stop: int, allocate: Allocate | None = None) -> memoryview:
        if start >= (stop := min(stop, self.size)):
            return memoryview(b"")
        if self._info.compress_type == zipfile.ZIP_DEFLATED:
            with self._lock:
                if self._inflated is None:
                    self._inflated = self._verified(self._inflate())
                return self._inflated[start:stop]
        data = self._stored(start, stop, allocate)
        return self._verified(data) if len(data) == self.size else data

    def close(self) -> None:
        self._archive.close()

    def _stored(self, start: int, stop: int, allocate: Allocate | None) -> memoryview:
        if (first := self._starts.get(self._key)) is None:
            first = self._starts[self._key] = self._find_start()
        if stop > self._info.compress_size:
            raise self._damaged()
        data = self._archive.read(first + start, first + stop, allocate)
        if len(data) != stop - start:
            raise self._damaged()
        return data

    def _find_start(self) -> int:
        """The directory has no checksum, so the entry's own header must confirm its name."""
        info, at = self._info, self._info.header_offset
        name = info.orig_filename.encode("utf-8" if info.flag_bits & 0x800 else "cp437")
        header = self._archive.read(at, at + _HEADER.size + len(name)) if at >= 0 else b""
        if header[:4] != b"PK\3\4" or header[_HEADER.size :] != name:
            raise self._damaged()
        return at + _HEADER.size + sum(_HEADER.unpack_from(header)[1:])

    def _inflate(self) -> memoryview:
        largest = max(self.size, self._info.compress_size)
        self._limits.check("chunk_bytes", largest, "The size of a compressed zip entry")
        packed = self._stored(0, self._info.compress_size, None)
        try:
            return memoryview(zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, self.size + 1))
        except zlib.error:
            raise self._damaged() from None

    def _verified(self, data: memoryview) -> memoryview:
        if len(data) != self.size or zlib.crc32(data) != self._info.CRC:
            raise self._damaged()
        return data

    def _damaged(self) -> CorruptDataError:
        return CorruptDataError(f"The zip entry {self._key!r} is damaged. {_REMEDY}")


class _File(io.RawIOBase):
    """A reader as the file that `zipfile` finds a directory in."""

    def __init__(self, reader: Reader, limits: Limits) -> None:
        self._reader, self._limits, self._at, self._size = reader, limits, 0, reader.size or 0

    def seek(self, offset: int, whence: int = 0) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError("Seek before the start.")
        self._at = at
        return at

    def read(self, count: int = -1) -> bytes:
        stop = self._size if count < 0 else min(self._size, self._at + count)
        self._limits.check("metadata_bytes", stop - self._at, "The size of a zip directory")
        data = bytes(self._reader.read(self._at, stop))
        self._at += len(data)
        return data
