"""What a plan took the store to hold, to be compared with what it holds when the write lands."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.hierarchy import ZarrArray, open_node
from xr_backend.catalog.zarr.metadata import ZarrMeta
from xr_backend.errors import NotFoundError
from xr_backend.indexing.selection import Selection
from xr_backend.read.host.read import read_on_host
from xr_backend.read.source import Source
from xr_backend.runtime import threads
from xr_backend.runtime.location import Location
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store
from xr_backend.write.commit.area import Overtaken


@dataclass(frozen=True)
class _Seen:
    zarr_format: int
    shape: tuple[int, ...]
    attrs: tuple[str, ...]  # the names of those that matter
    signature: str
    may_grow: bool

    def growing(self) -> _Seen:
        return replace(self, may_grow=True)


@dataclass
class Premises:
    arrays: dict[str, _Seen] = field(default_factory=dict)
    labels: dict[str, tuple[Sequence[range], bytes]] = field(default_factory=dict)
    shapes: dict[str, list[int]] = field(default_factory=dict)  # of every array in its groups

    def rely_on(
        self, array: StoredArray, attrs: Collection[str] = (), *, may_grow: bool = True
    ) -> None:
        """On the way that the array is stored, and on these attributes of it."""
        meta, names = array.meta, tuple(attrs)
        assert isinstance(meta, ZarrMeta)
        if (seen := self.arrays.get(array.path)) is not None:
            names, may_grow = (*seen.attrs, *names), may_grow and seen.may_grow
        signature = _signature(meta, names)
        self.arrays[array.path] = _Seen(meta.zarr_format, meta.shape, names, signature, may_grow)

    def read(self, array: StoredArray, box: Sequence[range]) -> NDArray[Any]:
        """Raw values of an array that is relied on. Then so are they."""
        values = read(array, box)
        self.labels[array.path] = box, _digest(values)
        return values

    def only(self, path: str) -> Premises:
        """Those that a write to this array's values rests on."""
        paths = [path, *self.labels]
        return Premises({each: self.arrays[each] for each in paths}, dict(self.labels))

    def verify(self, store: Store, options: Options, paths: Collection[str] = ()) -> None:
        """All of them, or those on these arrays."""

        def verify_one(path: str) -> None:
            with Location(store.name, path):
                if (change := self._change(store, options, path)) is not None:
                    raise Overtaken(
                        f"Another writer has {change} since it was opened for this write, which "
                        "is therefore not made. Open it again, and write again."
                    )

        threads.fetch_each(verify_one, paths or self.arrays, store.at_once(options))

    def _change(self, store: Store, options: Options, path: str) -> str | None:
        seen = self.arrays[path]
        try:
            node = open_node(store, path, options, consolidated=False, zarr_format=seen.zarr_format)
        except NotFoundError:
            return "removed the array"
        if not isinstance(node, ZarrArray) or _signature(node.meta, seen.attrs) != seen.signature:
            return "replaced the array, or changed its attributes,"
        shape = node.meta.shape
        grown = all(now >= then for now, then in zip(shape, seen.shape, strict=True))
        if shape != seen.shape and not (grown and seen.may_grow):
            return f"changed the shape from {seen.shape} to {shape}"
        if path in self.labels:
            box, digest = self.labels[path]
            if _digest(read(StoredArray(store, path, node.meta, options), box)) != digest:
                return "changed these labels"
        return None


def read(array: StoredArray, box: Sequence[range]) -> NDArray[Any]:
    return read_on_host(Source.raw(array), Selection.outer(box), 1)


def _signature(meta: ArrayMeta, attrs: Sequence[str]) -> str:
    """The same for two documents that differ only in shape, or in how they spell things."""
    codecs = {key: value for key, value in meta.encoding.items() if key not in ("chunks", "shards")}
    grids = meta.shards, meta.chunks, meta.sharding and meta.sharding.at_end
    layout = meta.dtype, meta.fill.tolist(), grids, meta.key((0,) * len(meta.shape)), meta.dims
    values = [meta.attrs.get(name) for name in attrs]
    return json.dumps([repr(layout), codecs, values], sort_keys=True, default=repr)


def _digest(values: NDArray[Any]) -> bytes:
    content = repr(values.tolist()).encode() if values.dtype.hasobject else values.tobytes()
    return hashlib.sha256(content).digest()
