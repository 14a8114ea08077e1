"""A zip file, read in place wherever it is."""

from __future__ import annotations

import functools
import io
import struct
import threading
import uuid
import zipfile
import zlib
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from xr_backend.errors import CorruptDataError, NotFoundError, UnsupportedError
from xr_backend.runtime.options import Limits
from xr_backend.stores.base import NOTHING, Absent, Allocate, Changed, Reader, SizedReader, Store
from xr_backend.stores.keys import METADATA, as_prefix, checked, folders_of, inside, is_safe
from xr_backend.stores.locks import thread_lock

_HEADER = struct.Struct("<4s22xHH")  # an entry's signature, and the lengths of its name and extras
_EXTRA_BYTES = 512  # by how much a header's extras are taken to outgrow the directory's
_REMEDY = "Copy or make the zip file again."


@dataclass
class _Directory:
    mark: Hashable
    version: Hashable | None
    entries: dict[str, zipfile.ZipInfo]
    top: str = ""  # the zipped folder that `entries` lie in, which a path may also name
    starts: dict[str, int] = field(default_factory=dict)  # where data starts, once it is known
    doubted: bool = False  # whether a reply has shown another version of the zip file

    def find(self, key: str) -> str | None:
        return next((n for n in (key, key.removeprefix(self.top)) if n in self.entries), None)


@dataclass
class _Memory:
    """What a store has learned. Its copies in one process share it, so that a worker does not
    fetch the directory again for each task."""

    token: str
    directory: _Directory | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared_memory, (self.token,)


@functools.lru_cache(16)
def _shared_memory(token: str) -> _Memory:
    return _Memory(token)


class ZipStore(Store):
    """The object `key` of another store. It holds no file open between reads."""

    read_only = "A zip file cannot be changed in place."
    checks_objects = True

    def __init__(self, holder: Store, key: str, limits: Limits) -> None:
        self._holder, self._key, self._limits = holder, key, limits
        self.name, self.identity = f"{holder.name.rstrip('/')}/{key}", (holder.identity, key)
        self.remote, self.max_gap = holder.remote, holder.max_gap
        self.checks_ranges = holder.checks_ranges
        self._memory = _Memory(uuid.uuid4().hex)

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        archive, directory = self._open_archive(checked(key))
        try:
            if version is not None and version != directory.version:
                raise Changed()
            if (name := directory.find(key)) is None:
                raise Absent(key)
            reach = self.max_gap if self.remote else -1
            return _EntryReader(archive, directory, name, self._limits, reach)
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

    def _open_archive(self, key: str = "") -> tuple[Reader, _Directory]:
        """A server is not asked beforehand about an entry that is known: its reply will tell."""
        memory = self._memory
        if self.remote and (known := memory.directory) and not known.doubted and known.find(key):
            return self._holder.open(self._key, known.mark), known
        try:
            archive = self._holder.open(self._key)
            archive.stat()
        except Absent:
            raise NotFoundError(f"{self.name!r} does not exist.") from None
        with thread_lock(memory.token):
            if (known := memory.directory) is None or known.mark != archive.mark:
                known = memory.directory = _Directory(archive.mark, None, *self._list(archive))
            known.version, known.doubted = archive.version, False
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
    """An entry's header comes in the same request as data that starts within `reach` of it."""

    def __init__(
        self, archive: Reader, directory: _Directory, key: str, limits: Limits, reach: int
    ) -> None:
        self._archive, self._directory, self._key = archive, directory, key
        self._limits, self._reach = limits, reach
        self._info = info = directory.entries[key]
        self.size, self.version, self.mark = info.file_size, directory.version, directory.mark
        self._inflated: memoryview | None = None
        self._lock = threading.Lock()
        if info.flag_bits & 1 or info.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise UnsupportedError(
                f"The zip entry {key!r} is encrypted, or compressed with something other than "
                "deflate. Unpack the zip file, or open it as 'zip::PATH'."
            )

    def read(self, start: int, stop: int, allocate: Allocate | None = None) -> memoryview:
        if start >= (stop := min(stop, self.size)):
            return NOTHING
        if self._info.compress_type == zipfile.ZIP_DEFLATED:
            with self._lock:
                if self._inflated is None:
                    self._inflated = self._verified(self._inflate())
                return self._inflated[start:stop]
        data = self._stored(start, stop, allocate)
        return self._verified(data) if len(data) == self.size else data

    def stat(self) -> None:
        with self._noticing_change():
            self._archive.stat()

    def close(self) -> None:
        self._archive.close()

    def _stored(self, start: int, stop: int, allocate: Allocate | None) -> memoryview:
        if stop > self._info.compress_size:
            raise self._damaged()
        with self._noticing_change():
            if (first := self._directory.starts.get(self._key)) is None:
                near = start <= self._reach
                first, data = self._find_start(stop if near else 0)
                self._directory.starts[self._key] = first
                if near and len(data) >= stop:
                    return data[start:stop]
            data = self._archive.read(first + start, first + stop, allocate)
        if len(data) != stop - start:
            raise self._damaged()
        return data

    def _find_start(self, wanted: int) -> tuple[int, memoryview]:
        """Where the data starts and, as a rule, its first `wanted` bytes.

        The directory has no checksum, so the entry's own header must confirm its name.
        """
        info, at = self._info, self._info.header_offset
        name = info.orig_filename.encode("utf-8" if info.flag_bits & 0x800 else "cp437")
        named = _HEADER.size + len(name)
        more = wanted and len(info.extra) + _EXTRA_BYTES + wanted
        data = self._archive.read(at, at + named + more) if at >= 0 else NOTHING
        if data[:4] != b"PK\3\4" or data[_HEADER.size : named] != name:
            raise self._damaged()
        length = _HEADER.size + sum(_HEADER.unpack_from(data)[1:])
        return at + length, data[length:]

    @contextmanager
    def _noticing_change(self) -> Iterator[None]:
        try:
            yield
        except Changed:
            self._directory.doubted = True
            raise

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
