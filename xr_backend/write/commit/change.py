"""A change to a store's groups and arrays, as it is planned."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr import attributes, v3
from xr_backend.catalog.zarr.consolidated import is_name
from xr_backend.catalog.zarr.create import group_document
from xr_backend.catalog.zarr.documents import Json
from xr_backend.catalog.zarr.files import Documents, join
from xr_backend.errors import StoreError, UnsupportedError
from xr_backend.runtime import threads
from xr_backend.runtime.location import Location
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store
from xr_backend.stores.keys import METADATA
from xr_backend.write.commit import journal, tree
from xr_backend.write.commit.area import WRITES, Overtaken
from xr_backend.write.commit.premises import Premises
from xr_backend.write.commit.tickets import Claims

_CHUNK_KEY = re.compile(r"(.*/)?c(/[0-9]+)*")


class Exists(StoreError, FileExistsError):
    """Something is where a write would go."""


class Change:
    def __init__(self, store: Store, options: Options, *, consolidate: bool = False) -> None:
        """Unless `consolidate`, the root has consolidated metadata afterwards only if it had."""
        self.store, self.options = store, options
        self.premises, self.claims = Premises(), Claims()
        self.arrays: dict[str, Json] = {}  # the documents that are new or differ
        self.groups: dict[str, Json] = {}  # the attributes to add
        self.summarised = [""] if consolidate else []
        self.created: list[str] = []  # folders that hold no group or array
        self.leftovers: list[str] = []  # those of them that hold the chunks of an unfinished write
        self.replaced: list[str] = []  # folders that do

    def claim(self, path: str, *, overwrite: bool | None, remedy: str) -> None:
        """Take the folder `path` for a new group or array. Only Zarr is ever overwritten.

        With `overwrite=None`, only the chunks that an unfinished write has left are.
        """
        if any(tree.is_under(path, top) for top in (*self.created, *self.replaced)):
            return
        self.check_parents(path)
        is_node = holds_node(self.store, self.options, path)
        if is_node or any(content(self.store, path)):
            if not (is_node or is_leftover(self.store, path)):
                raise Exists(
                    f"{'/' + path!r} holds files but is not a Zarr group or array, so it is left "
                    "alone. Write somewhere else, or remove it yourself."
                )
            if not (overwrite or (overwrite is None and not is_node)):
                what = "exists already" if is_node else "holds the chunks of an unfinished write"
                raise Exists(f"{'/' + path!r} {what}. {remedy}")
            self.leftovers += [] if is_node else [path]
        (self.replaced if is_node else self.created).append(path)
        self.claims.owned.append(path)

    def check_parents(self, path: str) -> None:
        for top in tree.ancestors(path):
            if top in self.groups:
                continue
            if any(self.store.tag(join(top, name)) for name in (".zgroup", ".zarray")):
                raise only_v3()
            if (document := Documents(self.store, self.options).get(tree.key_of(top))) is not None:
                if document.get("node_type") != "group":
                    raise Exists(f"{'/' + top!r} is an array, not a group. Choose another path.")
                v3.check_group(document)

    def describe_group(self, path: str, attrs: Json) -> None:
        _check_names(path)
        self.groups[path] = attrs

    def describe_array(self, path: str, document: Json) -> StoredArray:
        """Gives the array as it will be."""
        _check_names(path)
        self.arrays[path] = document
        if any(tree.is_under(path, top) for top in self.created):
            self.claims.new.append(path)
        elif not self.replaces(path):
            self.claims.owned.append(path)
        meta = v3.parse_array(document, self.options.limits, self.options.extra_codecs)
        return StoredArray(self.store, path, meta, self.options)

    def replaces(self, path: str) -> bool:
        return any(tree.is_under(path, top) for top in self.replaced)

    def documents(self) -> dict[str, Json]:
        """By path. Attributes are added to each group as it is now."""
        files = Documents(self.store, self.options)
        files.expect(tree.key_of(path) for path in self.groups if not self.replaces(path))
        groups = {}
        for path, attrs in self.groups.items():
            stored = None if self.replaces(path) else files.get(tree.key_of(path))
            document = stored or group_document()
            groups[path] = document | {"attributes": updated(document.get("attributes"), attrs)}
        return groups | self.arrays

    def verify(self) -> None:
        """Raise unless the documents still fit the store. Call it with the metadata locked."""
        self.premises.verify(self.store, self.options)
        width = self.store.at_once(self.options)
        tags = threads.fetch_each(self.store.tag, map(tree.key_of, self.created), width)
        for path, tag in zip(self.created, tags, strict=True):
            # A group above another writer's is made for it, and is as good as ours.
            if tag is not None and path in self.arrays:
                raise Overtaken(f"Another writer has created {'/' + path!r} meanwhile.")
        for group in self.groups:
            if not self.replaces(group):
                self._verify_lengths(group)

    def _verify_lengths(self, group: str) -> None:
        """Another writer may have grown a dimension, or added an array to one that we grow."""
        sized = [p for p in (*self.claims.new, *self.claims.grown) if p.rpartition("/")[0] == group]
        ours = {dim: n for path in sized for dim, n in _sizes(self.arrays[path]).items()}
        if not ours:
            return
        files = Documents(self.store, self.options)
        paths = [join(group, name) for name in self.store.folders(group) or () if name != WRITES]
        paths = [path for path in paths if path not in sized]
        files.expect(map(tree.key_of, paths))
        for path in paths:
            document = files.get(tree.key_of(path)) or {}
            if document.get("shape") in (None, self.premises.shapes.get(path)):
                continue
            for dim, length in _sizes(document).items():
                if ours.get(dim, length) != length:
                    with Location(variable=path):
                        raise Overtaken(f"Another writer has given it {length} values of {dim!r}.")


def updated(stored: Mapping | None, attrs: Json) -> Json:
    """The stored attributes with these over them. No variable stops being a coordinate."""
    result = dict(stored or {}) | attrs
    if isinstance(listed := (stored or {}).get("coordinates"), str) and "coordinates" in attrs:
        result["coordinates"] = " ".join(dict.fromkeys(f"{listed} {attrs['coordinates']}".split()))
    return result


def content(store: Store, path: str) -> Iterator[str]:
    """The keys under `path`, without those of the writes that are under way."""
    return (key for key in store.keys(path) if not key.startswith(f"{WRITES}/"))


def holds_node(store: Store, options: Options, path: str) -> bool:
    keys = (join(path, name) for name in ("zarr.json", ".zgroup", ".zarray"))
    return any(threads.fetch_each(store.tag, keys, store.at_once(options)))


def is_leftover(store: Store, path: str) -> bool:
    """Whether the folder holds chunks as we name them, and nothing else."""
    found = False
    for key in content(store, path):
        if not (found := bool(_CHUNK_KEY.fullmatch(key))):
            break
    return found


def only_v3() -> UnsupportedError:
    return UnsupportedError(
        "This is a Zarr v2 store. xr_backend writes values into its arrays, but adds and grows "
        "arrays only in v3. Turn it into v3 with `xr-backend convert`."
    )


def _check_names(path: str) -> None:
    for name in path.split("/") if path else ():
        if not is_name(name) or name in METADATA or name in (journal.KEY, WRITES):
            raise UnsupportedError(f"Zarr does not allow the name {name!r}. Rename it.")


def _sizes(document: Json) -> dict[str, int]:
    dims = attributes.dims(document, document.get("attributes"), 3) or ()
    return {dim: n for dim, n in zip(dims, document["shape"], strict=False) if dim is not None}
