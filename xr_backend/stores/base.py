"""What the layers above need of a store."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

import numpy as np

from xr_backend.errors import StoreError, UnsupportedError
from xr_backend.runtime import threads
from xr_backend.runtime.options import Options
from xr_backend.stores.keys import as_path, checked
from xr_backend.stores.locks import thread_lock
from xr_backend.stores.signatures import is_named_as_netcdf

T = TypeVar("T")

Allocate = Callable[[int], memoryview]
"""Given a size, returns that many writable, page-aligned bytes for a store to read into."""

Parts = Iterable[bytes | bytearray | memoryview]
"""The content of an object, as flat pieces that follow one another."""

_FLUSHED_AT_ONCE = 16  # a file system commits them together

NOTHING = memoryview(b"")

UNTOLD = "untold"
"""The tag of every object in a store that cannot tell its versions apart."""


def allocate_plain(size: int) -> memoryview:
    """Memory for a read that was given no `Allocate`. It is neither cleared nor page-aligned."""
    return np.empty(size, np.uint8).data


class Absent(Exception):
    """The store has no such key. A signal between layers, which never reaches a user."""


class Changed(StoreError):
    """The object was replaced or removed between two reads of it."""

    def __init__(self, message: str = "The object changed while it was being read.") -> None:
        super().__init__(message)


class Forbidden(StoreError):
    """The service refused to show an object, which may or may not exist."""


class Denied(StoreError):
    """A service answered 403. `retry.forbidden` says what that means for an object."""


class Unable(StoreError):
    """The service, or the library that reaches it, lacks the operation."""


class NoParts(StoreError):
    """The service can send only all of an object, and that is too much to keep for its ranges."""


class Reader(ABC):
    """One version of one stored object. Threads may share it.

    The first reply pins the version, unless `Store.open` was given one; after that, a read that
    meets another version, or none, raises `Changed`. Before that, one that meets no object raises
    `Absent`. A read returns flat bytes that the caller must not change: in memory from `allocate`
    (called at most once) if the store can read into a buffer, and in its own otherwise.
    Each request is added to the tally.
    """

    size: int | None = None
    """The object's length. Known after the first reply, and sooner where that is free."""

    version: Hashable | None = None
    """Known along with `size`. Stays None where a change could go unseen: then cache nothing."""

    mark: Hashable | None = None
    """Known along with `size`. The best sign of a change that there is, even if it can miss one."""

    descriptor: int | None = None
    """An open file, if reading that is all that `read` would do. Afterwards, call `confirm`."""

    @abstractmethod
    def read(self, start: int, stop: int, allocate: Allocate | None = None) -> memoryview:
        """The bytes from `start` to `stop`; fewer only if the object ends before `stop`."""

    @abstractmethod
    def read_tail(self, count: int) -> memoryview:
        """The last `count` bytes; fewer only if the object is shorter."""

    @abstractmethod
    def read_all(self, limit: int, allocate: Allocate | None = None) -> memoryview | None:
        """The whole object, or None if it is over `limit` bytes. `size` is then over it too."""

    @abstractmethod
    def stat(self) -> None:
        """Learn `size` and `version` from the store, unless this reader has already done so."""

    def pin(self, mark: Hashable | None) -> None:
        """Read only the version that another reader had this mark of, or raise `Changed`."""
        if self.mark != mark:
            raise Changed()

    def expect(self, spans: Callable[[], Sequence[tuple[int, int]]]) -> None:  # noqa: B027
        """A way to learn what (start, stop) spans are about to be read, should that help."""

    def confirm(self) -> None:  # noqa: B027 - most have no descriptor
        """Raise `Changed` if what was read through the descriptor may be of another version."""

    def close(self) -> None:  # noqa: B027 - most readers hold nothing
        """Release what the reader holds. Bytes that it returned stay valid."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class SizedReader(Reader):
    """A reader that knows the object's size from the start."""

    size: int

    def read_tail(self, count: int) -> memoryview:
        return self.read(max(0, self.size - count), self.size)

    def read_all(self, limit: int, allocate: Allocate | None = None) -> memoryview | None:
        return self.read(0, self.size, allocate) if self.size <= limit else None

    def stat(self) -> None:
        """There is nothing to learn."""


class Store(ABC):
    """Objects under keys such as "t2m/c/0/1". It pickles, and shares nothing between processes."""

    name: str
    """The path or URL, for messages. It holds no secret."""

    identity: Hashable
    """Equal only for stores that hold the same objects. Caches are keyed by it."""

    remote: bool = False
    """Whether a request is slow to start, so that many should be in flight."""

    max_gap: int = 0
    """The unwanted bytes between two ranges that are cheaper to read than a second request."""

    checks_objects: bool = False
    """Whether each object has a checksum, which only a read of all of it verifies."""

    checks_ranges: bool = False
    """Whether each range costs a second request, to see that the object has not changed."""

    consolidates: bool = True
    """False where consolidated metadata must not be used."""

    read_only: str | None = "This kind of store is read-only."
    """Why the store cannot be written to, as a sentence; None if it can be."""

    home: int | None = None
    """For a store in memory, the one process whose writes count; 0 in a pickled copy."""

    flushes: bool = False
    """Whether a put waits for a disk."""

    takes_batches: bool = False
    """Whether `get_many` is far quicker than opening each object."""

    takes_any_key: bool = True
    """False where only Zarr's own objects can be put, or none can be listed or removed."""

    @abstractmethod
    def open(self, key: str, version: Hashable | None = None) -> Reader:
        """A reader of `key`, at no cost in requests. It may raise `Absent` or `Changed` at once."""

    @abstractmethod
    def folders(self, path: str) -> list[str] | None:
        """The sorted names of the folders directly under `path`; None if the store cannot list."""

    def open_root(self) -> Reader:
        """As `open`, for the object at the store's own address: a file, where a folder may be."""
        raise Absent()

    def seems_a_file(self) -> bool:
        """Whether to try `open_root` before any key. It costs no request."""
        return is_named_as_netcdf(self.name)

    def plain_path(self, key: str) -> str | None:
        """The file of `key`, if reading that through the page cache is all that `open` would do."""
        return None

    def keys(self, path: str = "") -> Iterator[str]:
        """Every key under the folder `path`, at any depth and in no set order."""
        raise UnsupportedError(f"{self.name!r} cannot be listed.")

    def place(self, path: str) -> str:
        """Where `path` really is, whichever way the store was opened: a name that ends in "/",
        and that the places of all keys under it start with."""
        root = self.name.rstrip("/") if "/" in self.name else id(self._wrapped())
        return f"{root}/{path}".rstrip("/") + "/"

    def put(self, key: str, parts: Parts) -> None:
        """Store the parts as one object. Readers see the old object or the whole new one."""
        self.check_writable()
        self._put(checked(key), parts)

    def get(self, key: str) -> memoryview | None:
        """All of an object, or None if it is not there."""
        try:
            with self.open(key) as reader:
                return reader.read_all(sys.maxsize)
        except Absent:
            return None

    def get_many(self, keys: Sequence[str]) -> list[memoryview | None]:
        return list(map(self.get, keys))

    def delete(self, *keys: str) -> None:
        """Remove objects, if they are there."""
        self.check_writable()
        self._delete(list(map(checked, keys)))

    def delete_tree(self, path: str) -> None:
        """Remove everything under the folder `path`. This is not atomic."""
        self.check_writable()
        self._delete_tree(as_path(path))

    def copy(self, source: str, key: str) -> None:
        if (data := self.get(source)) is None:
            raise Changed(f"{source!r} was removed before it could be copied.")
        self.put(key, [data])

    def prune(self, path: str) -> None:  # noqa: B027 - most stores have no folders
        """Remove the folder `path`, if it is empty."""

    def flush(self, keys: Iterable[str]) -> None:  # noqa: B027 - most stores have done so already
        """Make what was put at these keys, or removed from them, outlast a power cut."""

    def volatile(self) -> Store:
        """The same store, for objects that need not outlast a power cut."""
        return self

    # To change an object that others may change too: within `exclusive`, take its `tag`, read it,
    # and call `put_if` or `move_if`. A store has a lock or conditions, and the other does nothing.

    def arbitrates(self, path: str = "") -> bool:
        """Whether, under `path`, those steps keep out other processes as well as threads."""
        return self.home is not None

    def exclusive(self, key: str) -> AbstractContextManager[Any]:
        return thread_lock(self.place(key))

    def tag(self, key: str) -> Hashable | None:
        """What tells this version of the object from others; None if there is no object."""
        try:
            with self.open(key) as reader:
                reader.stat()
        except Absent:
            return None
        return UNTOLD

    def put_if(self, key: str, parts: Parts, tag: Hashable | None) -> Hashable:
        """As `put`, and gives the new tag. Raises `Changed` if the object's is not `tag`."""
        self.put(key, parts)
        return UNTOLD

    def move_if(self, source: str, key: str, tag: Hashable | None) -> Hashable:
        """As `put_if`, with the content of `source`, which may or may not remain."""
        self.copy(source, key)
        return self.tag(key)

    def at_once(self, options: Options, *, putting: bool = False) -> int:
        """How many small objects are worth asking for, or `putting`, side by side."""
        if self.remote:
            return max(1, options.remote.concurrency)
        return _FLUSHED_AT_ONCE if putting and self.flushes else 1

    def for_each(
        self,
        function: Callable[[T], object],
        items: Iterable[T],
        options: Options,
        cores: int,
        *,
        count: int = sys.maxsize,
        item_bytes: int = 0,
        putting: bool = False,
    ) -> None:
        """Call `function`, which makes requests and computes, on `count` items side by side.

        There are threads to keep `cores` busy, or a server, within the memory for its bytes.
        """
        if self.remote:
            fitting = options.remote.memory_bytes // item_bytes if item_bytes else count
            threads.wait_each(function, items, min(count, self.at_once(options), fitting))
        elif putting and self.flushes:  # more compute while some wait for the disk
            threads.wait_each(function, items, min(count, 2 * cores))
        else:
            threads.compute_each(function, items, min(count, cores))

    def is_outage(self, error: BaseException) -> bool:
        """Whether a service failed or refused, which says nothing of the data."""
        return self.remote and isinstance(error, StoreError) and not isinstance(error, Changed)

    @property
    def lists_cheaply(self) -> bool:
        """Whether a listing costs so little that it may be made just in case."""
        return not self.remote

    @property
    def may_lose_replies(self) -> bool:
        """Whether a request that failed may yet have been carried out."""
        return self.remote

    @property
    def copies_by_itself(self) -> bool:
        """Whether `copy` spares the journey of the bytes that `move_if` would make."""
        return self.remote

    @property
    def deletes_blindly(self) -> bool:
        """Whether `delete` may remove what another writer has put since `tag` was asked."""
        return self.remote and self.home is None

    def check_writable(self) -> None:
        if self.home not in (None, os.getpid()):
            raise UnsupportedError(
                f"Cannot write to {self.name!r}: this is a copy, and its original, in another "
                "process, would never see what is written. Use Dask's threaded scheduler."
            )
        if self.read_only:
            raise UnsupportedError(
                f"Cannot write to {self.name!r}. {self.read_only} Write to a local folder, an "
                "object store or a store object that is open for writing."
            )

    def _wrapped(self) -> object:
        """The user's object, by which a store that has no address is known."""
        return self

    def _put(self, key: str, parts: Parts) -> None:
        raise NotImplementedError

    def _delete(self, keys: list[str]) -> None:
        raise NotImplementedError

    def _delete_tree(self, path: str) -> None:
        self._delete(list(self.keys(path)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


class Referring(Store):
    """A store whose objects may be ranges of other files, which are then best read together."""

    @abstractmethod
    def range_of(self, key: str) -> tuple[str, int, int] | None:
        """The file, offset and size that `key` refers to; None if it is not such a range."""

    @abstractmethod
    def open_target(self, url: str) -> Reader:
        """A reader of the ranges of a file that `range_of` has named."""
