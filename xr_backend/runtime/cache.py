"""What a process remembers of stores: where chunks are and, if asked to, decoded chunks."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from xr_backend.runtime.forks import in_child

INDEX_BYTES = 64 * 2**20
_OVERHEAD = 512  # an entry's key and bookkeeping, so that tiny entries are bounded too


class Cache:
    """Keeps what was used last, within a budget of bytes."""

    def __init__(self) -> None:
        self.clear()
        in_child(self.clear)

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.nbytes = 0

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Any, nbytes: int, budget: int) -> None:
        nbytes += _OVERHEAD
        with self._lock:
            self._remove(key)
            if nbytes > budget:
                return
            self._entries[key] = value, nbytes
            self.nbytes += nbytes
            while self.nbytes > budget:
                self._remove(next(iter(self._entries)))

    def drop(self, key: Hashable) -> None:
        with self._lock:
            self._remove(key)

    def _remove(self, key: Hashable) -> None:
        self.nbytes -= self._entries.pop(key, (None, 0))[1]


INDEXES = Cache()
TABLES = Cache()  # of HDF5, each of which may be larger than all other indexes together
CHUNKS = Cache()
