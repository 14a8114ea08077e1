"""A dict, or any other mapping from keys to bytes."""

from __future__ import annotations

import os
import uuid
import weakref
from collections.abc import Hashable, Iterator, MutableMapping
from importlib.util import find_spec
from typing import Any

from xr_backend.errors import UnsupportedError
from xr_backend.runtime import tally
from xr_backend.stores.base import Absent, Allocate, Changed, Parts, Reader, SizedReader, Store
from xr_backend.stores.keys import as_prefix, checked, folders_of, under

_originals: weakref.WeakValueDictionary[Hashable, MappingStore] = weakref.WeakValueDictionary()


class MappingStore(Store):
    """Values may be bytes, text or zarr-python's buffers."""

    def __init__(self, mapping: Any, name: str | None = None) -> None:
        self._mapping, self.home = mapping, os.getpid()
        self.name, self.identity = name or type(mapping).__name__, uuid.uuid4().hex
        self.read_only = None if isinstance(mapping, MutableMapping) else "It cannot be changed."
        _originals[self.identity] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.__dict__,)

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        try:
            value = self._mapping[checked(key)]
        except KeyError:
            raise (Absent() if version is None else Changed()) from None
        if hasattr(value, "as_numpy_array"):
            value = value.as_numpy_array()
        try:
            view = memoryview(value.encode() if isinstance(value, str) else value)
        except TypeError:
            raise UnsupportedError(
                f"The value of {key!r} is a {type(value).__name__}, not bytes. Open Kerchunk "
                "references as 'reference://', with storage_options={'fo': references}."
            ) from None
        return BytesReader(view.cast("B") if view.c_contiguous else memoryview(view.tobytes()))

    def folders(self, path: str) -> list[str]:
        return folders_of(as_prefix(path), self.keys(path))

    def keys(self, path: str = "") -> Iterator[str]:
        prefix = as_prefix(path)
        names = [key for key in list(self._mapping) if isinstance(key, str)]
        return under(prefix, names)

    def copy(self, source: str, key: str) -> None:
        self.check_writable()
        self._mapping[checked(key)] = self._mapping[source]

    def _wrapped(self) -> object:
        return self._mapping

    def _put(self, key: str, parts: Parts) -> None:
        value: Any = b"".join(parts)
        if isinstance(self._mapping, dict) and self._holds_buffers():
            from zarr.core.buffer.cpu import Buffer

            value = Buffer.from_bytes(value)
        self._mapping[key] = value

    def _delete(self, keys: list[str]) -> None:
        for key in keys:
            self._mapping.pop(key, None)

    def _holds_buffers(self) -> bool:
        """zarr-python reads a dict only if it holds buffers, so an empty one is given those."""
        if "_buffers" not in self.__dict__:
            plain = any(isinstance(value, bytes) for value in list(self._mapping.values()))
            self._buffers = not plain and find_spec("zarr") is not None
        return self._buffers


def _restore(state: dict[str, Any]) -> MappingStore:
    """Dask may pickle a task that it runs in this very process. It must write to the original."""
    if (store := _originals.get(state["identity"])) is None:
        store = MappingStore.__new__(MappingStore)
        store.__dict__.update(state, home=0)
    return store


class BytesReader(SizedReader):
    def __init__(self, data: memoryview) -> None:
        self._data, self.size = data.toreadonly(), len(data)

    def read(self, start: int, stop: int, allocate: Allocate | None = None) -> memoryview:
        data = self._data[start:stop]
        tally.add(requests=1, bytes_read=len(data))
        return data
