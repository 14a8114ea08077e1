"""What the layers above need of a store."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Self

import numpy as np

from xr_backend.errors import StoreError

Allocate = Callable[[int], memoryview]
"""Given a size, returns that many writable, page-aligned bytes for a store to read into."""


def allocate_plain(size: int) -> memoryview:
    """Memory for a read that was given no `Allocate`. It is neither cleared nor page-aligned."""
    return np.empty(size, np.uint8).data


class Absent(Exception):
    """The store has no such key. A signal between layers, which never reaches a user."""


class Changed(StoreError):
    """The object was replaced or removed between two reads of it."""

    def __init__(self, message: str = "The object changed while it was being read.") -> None:
        super().__init__(message)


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

    def close(self) -> None:  # noqa: B027 - most readers hold nothing
        """Release what the reader holds. Bytes that it returned stay valid."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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

    consolidates: bool = True
    """False where consolidated metadata must not be used."""

    @abstractmethod
    def open(self, key: str, version: Hashable | None = None) -> Reader:
        """A reader of `key`, at no cost in requests. It may raise `Absent` or `Changed` at once."""

    @abstractmethod
    def folders(self, path: str) -> list[str] | None:
        """The sorted names of the folders directly under `path`; None if the store cannot list."""
