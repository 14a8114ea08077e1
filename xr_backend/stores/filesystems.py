"""A folder of any fsspec file system."""

from __future__ import annotations

import os
import pickle
import sys
import uuid
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeVar

from fsspec import asyn
from fsspec.implementations.cached import CachingFileSystem

from xr_backend.errors import StoreError, XrBackendError
from xr_backend.runtime.options import Remote
from xr_backend.stores.base import Absent, Allocate, Changed, Denied, Parts, Reader, Store, Unable
from xr_backend.stores.hidden_redirects import watching
from xr_backend.stores.keys import as_prefix, checked, folders_of, inside, partial_name
from xr_backend.stores.locks import thread_lock
from xr_backend.stores.ranged import MAX_GAP, Mark, PastEnd, RangeReader, Reply
from xr_backend.stores.redact import describe, public_url
from xr_backend.stores.retry import Transient, forbidden, may_pass, retrying

T = TypeVar("T")

_READ_ONLY = {"http", "https", "zip", "tar", "reference", "libarchive"}
_ARCHIVES = {"zip", "tar", "libarchive"}
_AT_HAND = {"memory", "file", "local"}
_TAGS = ("ETag", "etag", "generation")
_TIMES = ("LastModified", "Last-Modified", "last_modified", "mtime", "created", "ino", "CRC")
_NOT_THERE = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def protocol_of(fs: Any) -> str:
    protocol = type(fs).protocol
    return protocol if isinstance(protocol, str) else protocol[0]


def _innermost(fs: Any) -> Any:
    """A cache answers even `vars` for the file system that it wraps."""
    while (inner := object.__getattribute__(fs, "__dict__").get("fs")) is not None:
        fs = inner
    return fs


class FsspecStore(Store):
    def __init__(self, fs: Any, root: str, settings: Remote) -> None:
        self._fs, self.settings, self._pid = fs, settings, os.getpid()
        self.identity = uuid.uuid4().hex
        self.prefix = root if root.endswith("/") or not root else f"{root}/"
        protocol, innermost = protocol_of(fs), _innermost(fs)
        self.name = public_url(root if "://" in root else f"{protocol}://{root}")
        self.caches = isinstance(fs, CachingFileSystem)
        self.remote = protocol_of(innermost) not in _AT_HAND
        self.max_gap = MAX_GAP if self.remote and not self.caches else 0
        self.checks_objects = not _ARCHIVES.isdisjoint({protocol, protocol_of(innermost)})
        self.checks_ranges = self.remote and not self.caches and protocol != "reference"
        self.is_web = protocol_of(innermost) in ("http", "https")
        self.home = os.getpid() if protocol_of(innermost) == "memory" else None
        if self.caches:
            self.read_only = "A cache would go on showing the old objects."
        elif protocol not in _READ_ONLY:
            self.read_only = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _pid=os.getpid())

    @property
    def fs(self) -> Any:
        """A forked child makes its own, since it must not share the parent's files and sockets."""
        if self._pid != os.getpid():
            _inherited.append(self._fs)
            self._fs, self._pid = pickle.loads(pickle.dumps(self._fs)), os.getpid()
        return self._fs

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        return _FsspecReader(self, checked(key), self.prefix + key, version)

    def open_root(self) -> Reader:
        if not (path := self.prefix.rstrip("/")):
            raise Absent()
        return _FsspecReader(self, path.rpartition("/")[2], path, None)

    def folders(self, path: str) -> list[str] | None:
        folder = self.prefix + as_prefix(path)
        try:
            entries = self.call("ls", folder if self.is_web else folder[:-1] or folder, detail=True)
        except Absent:
            entries = []
        except (Denied, Unable):
            return None
        names = (e["name"].strip("/") + "/_" for e in entries if e["type"] == "directory")
        return folders_of(folder.lstrip("/"), names) or (None if self.is_web else [])

    def keys(self, path: str = "") -> Iterator[str]:
        if self.is_web:
            return super().keys(path)
        folder = self.prefix + (prefix := as_prefix(path))
        try:
            names = [name.lstrip("/") for name in self.call("find", folder[:-1] or folder)]
        except Absent:
            names = []
        return (prefix + rest for rest in inside(folder.lstrip("/"), names))

    def prune(self, path: str) -> None:
        if not self.fs.async_impl:  # in an object store, that could remove the bucket
            for name in self.folders(path) or ():
                self.prune(as_prefix(path) + name)
            with suppress(Absent, StoreError):
                self.call("rmdir", self.prefix + path)

    def copy(self, source: str, key: str) -> None:
        if not (self.remote and self.fs.async_impl):
            return super().copy(source, key)
        self.check_writable()
        try:
            self.call("cp_file", self.prefix + source, self.prefix + checked(key))
        except (Absent, Unable):
            super().copy(source, key)

    def _put(self, key: str, parts: Parts) -> None:
        path, data = self.prefix + key, b"".join(parts)
        folder = path.rpartition("/")[0]
        try:
            if self.home or (self.remote and self.fs.async_impl):  # an object store
                return self.call("pipe_file", path, data)
            unfinished = f"{folder}/{partial_name()}".removeprefix("/" * (not folder))
            self.call("makedirs", folder, exist_ok=True)
            try:
                self.call("pipe_file", unfinished, data)
                self.call("mv", unfinished, path)
            except BaseException:
                with suppress(Absent, StoreError):
                    self.call("rm_file", unfinished)
                raise
        except Absent:
            raise StoreError(f"The place for {self.name!r} does not exist. Create it.") from None

    def _delete(self, keys: list[str]) -> None:
        for key in keys:  # `rm` would take a key with "*" or "[" for a pattern
            with suppress(Absent):
                self.call("rm_file", self.prefix + key)

    def call(self, method: str, path: str, *arguments: Any, **keywords: Any) -> Any:
        """Call a method of the file system, past its cache of listings."""

        def request(fs: Any) -> Any:
            if method in ("info", "ls", "find") and not self.caches:
                fs.invalidate_cache(path)
            if not (fs.async_impl and fs.asynchronous):
                return getattr(fs, method)(path, *arguments, **keywords)
            run = getattr(fs, f"_{method}")
            if "zarr" in sys.modules:  # its connections may belong to zarr-python's loop
                from zarr.core.sync import sync

                return sync(run(path, *arguments, **keywords))
            return asyn.sync(asyn.get_loop(), run, path, *arguments, **keywords)

        return self.run(request, path)

    def run(self, request: Callable[[Any], T], path: str) -> T:
        def attempt() -> T:
            try:
                with self._lock(path):
                    return request(self.fs)
            except XrBackendError:
                raise
            except Exception as error:
                failure = self._failure(error)
            raise failure

        return retrying(attempt, self.settings)

    def watching(self, path: str, key: str) -> AbstractContextManager[None]:
        """Within it, a login page does not pass for the object `key`, which is at `path`."""
        if not self.is_web:
            return nullcontext()
        return watching(_innermost(self.fs), path, key, self.settings)

    def _lock(self, path: str) -> AbstractContextManager[Any]:
        """A blocking file system may have one connection, and a cache must fill a file once."""
        fs = self.fs
        if protocol_of(fs) == "simplecache":
            return thread_lock(f"cached {path}")
        return nullcontext() if fs.async_impl and not self.caches else thread_lock(f"fs {hash(fs)}")

    def _failure(self, error: Exception) -> Exception:
        # fsspec's HTTP file system wraps every failure in FileNotFoundError.
        cause = error.__cause__
        if isinstance(cause, XrBackendError):
            return cause
        reason = cause if isinstance(cause, Exception) and _is_network(cause) else error
        status = getattr(reason, "status", None)
        if isinstance(error, _NOT_THERE) and (reason is error or status == 404):
            return Absent()
        problem = describe(reason, self._fs.storage_options, self._fs.storage_args, self.prefix)
        if type(error).__name__ == "FileExpired" or status == 416 or "not satisfiable" in problem:
            return Changed()
        if status == 403 or (isinstance(error, PermissionError) and self.remote):
            return Denied(f"{problem}.")
        if may_pass(status) if isinstance(status, int) else _is_network(reason):
            return Transient(problem)
        kind = Unable if isinstance(error, NotImplementedError) else StoreError
        return kind(f"fsspec failed with {problem}.")


class _FsspecReader(RangeReader):
    """fsspec has no conditional read, so the object's details are compared after each range."""

    def __init__(self, store: FsspecStore, key: str, path: str, version: Hashable | None) -> None:
        super().__init__(store.settings, version)
        self._store, self._key, self._path = store, key, path

    def _get_mark(self) -> Reply:
        if self._store.caches:
            return self._get_cached(0, 0)
        info = self._call("info")
        if info.get("size") is None:
            data = memoryview(self._call("cat_file"))
            return Reply(Mark(len(data)), data)
        return Reply(Mark(info["size"], tuple(str(info.get(name)) for name in _TAGS + _TIMES)))

    def _get_range(self, start: int, stop: int, allocate: Allocate | None) -> Reply:
        if self._store.caches:
            return self._get_cached(start, stop)
        if start >= (size := self._known_size()):
            raise PastEnd
        stop = min(stop, size)
        data = memoryview(self._call("cat_file", start=start, end=stop))
        mark = self._get_mark().mark
        if mark == self.mark and len(data) not in (stop - start, size):
            raise StoreError(f"fsspec returned {len(data)} bytes for a range of {stop - start}.")
        return Reply(mark, data, 0 if len(data) == size else start)  # `Range` may be ignored

    def _get_all(self, limit: int, allocate: Allocate | None) -> Reply:
        if self._store.caches:
            return self._get_cached(0, limit + 1)
        data = memoryview(self._call("cat_file"))
        return Reply(self._get_mark().mark if self.mark else Mark(len(data)), data)

    def _get_cached(self, start: int, stop: int) -> Reply:
        """Measures the cached copy, which may differ from the object that `info` describes."""

        def request(fs: Any) -> Reply:
            try:
                file = fs.open(self._path, "rb")
            except FileNotFoundError:
                if not self._store.is_web:
                    raise
                _innermost(fs).info(self._path)  # a cache takes any failure for a 404
                raise ConnectionError("The object could not be fetched") from None
            with file:
                size = file.seek(0, os.SEEK_END)
                file.seek(first := min(start, size))
                return Reply(Mark(size), memoryview(file.read(min(stop, size) - first)), first)

        return self._call(request)

    def _call(self, what: str | Callable[[Any], Any], **keywords: Any) -> Any:
        try:
            with self._store.watching(self._path, self._key):
                if isinstance(what, str):
                    return self._store.call(what, self._path, **keywords)
                return self._store.run(what, self._path)
        except Denied as error:
            raise forbidden(error.args[0], self._settings) from None


def _is_network(error: Exception) -> bool:
    from_aiohttp = type(error).__module__.startswith("aiohttp")
    return from_aiohttp or isinstance(error, ConnectionError | TimeoutError)


_inherited: list[Any] = []  # a child must not close what its parent still uses
