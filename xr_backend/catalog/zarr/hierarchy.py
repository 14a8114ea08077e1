"""The groups and arrays of a store."""

from __future__ import annotations

import marshal
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from xr_backend.catalog.metadata import Dims
from xr_backend.catalog.nodes import ArrayNode, GroupNode, Node
from xr_backend.catalog.zarr import attributes, v2, v3
from xr_backend.catalog.zarr import consolidated as inline
from xr_backend.catalog.zarr.consolidated import Entry
from xr_backend.catalog.zarr.documents import Json, brief, mapping
from xr_backend.catalog.zarr.files import Documents, join
from xr_backend.catalog.zarr.metadata import ZarrMeta
from xr_backend.errors import (
    LimitError,
    MetadataError,
    NotFoundError,
    UnsupportedError,
    XrBackendError,
)
from xr_backend.runtime.location import Location
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Absent, Store
from xr_backend.stores.keys import as_path

_FILES = {3: ("zarr.json",), 2: (".zarray", ".zgroup", ".zattrs")}
_NOT_LAYOUT = ("attributes", "dimension_names")
SUMMARIES = {3: "zarr.json", 2: ".zmetadata"}


@dataclass(frozen=True, eq=False)
class _Node(Node):
    _files: Documents
    path: str  # with no outer slashes
    zarr_format: int
    _entry: Entry
    consolidated: bool  # whether it came from consolidated metadata, as its members then do

    @property
    def format(self) -> str:
        return f"Zarr v{self.zarr_format}"


class ZarrArray(_Node, ArrayNode):
    """Nothing in it is checked until it is asked for, so an unreadable array can be left out."""

    @property
    def document(self) -> Json:
        with self._location():
            if isinstance(self._entry.document, XrBackendError):
                raise self._entry.document
            return mapping(self._entry.document, "An array's metadata")

    @property
    def dims(self) -> Dims:
        with self._location():
            return attributes.dims(self.document, self._entry.attrs, self.zarr_format)

    @property
    def attrs(self) -> Json:
        with self._location():
            _ = self.document  # attributes that could not be read are not empty ones
            return attributes.of_array(self._entry.attrs, self.zarr_format)

    @cached_property
    def meta(self) -> ZarrMeta:
        files = self._files
        with self._location():
            meta = self._parsed()
            if meta.ignored_fill is not None:
                warnings.warn(
                    f"The fill_value of {self.path or '/'!r} in {files.store.name!r} is "
                    f"{brief(meta.ignored_fill)}, which {meta.dtype} cannot hold. It masks "
                    "nothing, and absent chunks read as zeros or empty strings. Correct the "
                    "metadata.",
                    RuntimeWarning,
                    stacklevel=1,
                )
            dotted = meta.zarr_format == 2 and meta.separator == "." and len(meta.shape) > 1
            if not dotted or files.options.key_separator or not files.store.lists_cheaply:
                return meta
            return replace(meta, separator=self._separator_in_use(meta), maybe_nested=False)

    def _parsed(self) -> ZarrMeta:
        """The arrays of a store mostly have a few layouts between them. Each is parsed once."""
        document, options, known = self.document, self._files.options, self._files.layouts
        # Unlike `==`, the bytes tell 1 from true, and 0.0 from -0.0. Version 2 has no references.
        layout = marshal.dumps([item for item in document.items() if item[0] not in _NOT_LAYOUT], 2)
        if (twin := known.get(layout)) is not None and twin.zarr_format == self.zarr_format:
            return replace(twin, dims=self.dims, attrs=self.attrs)
        limits, extra = options.limits, options.extra_codecs
        if self.zarr_format == 3:
            known[layout] = v3.parse_array(document, limits, extra)
        else:
            attrs, separator = self._entry.attrs, options.key_separator
            known[layout] = v2.parse_array(document, attrs, limits, separator, extra)
        return known[layout]

    def _separator_in_use(self, meta: ZarrMeta) -> str:
        """Old nested stores have chunks at "0/0", though their metadata says "0.0"."""
        store = self._files.store
        try:
            with store.open(join(self.path, meta.key((0,) * len(meta.shape)))) as reader:
                if reader.size is None:
                    reader.stat()
        except Absent:
            return "/" if any(map(str.isdecimal, store.folders(self.path) or ())) else "."
        return "."

    def _location(self) -> Location:
        key = SUMMARIES[self.zarr_format] if self.consolidated else None
        return Location(
            self._files.store.name, self.path, key or join(self.path, _FILES[self.zarr_format][0])
        )


class ZarrGroup(_Node, GroupNode):
    @property
    def document(self) -> Json:
        return self._entry.document or {}

    @property
    def attrs(self) -> Json:
        with Location(self._files.store.name, key=self.path):
            if self.zarr_format == 3 and self._entry.document is not None:
                v3.check_group(self._entry.document)
            return attributes.of_group(self._entry.attrs)

    def children(self) -> dict[str, ZarrNode]:
        """The members, in the order of the consolidated metadata, or else sorted."""
        if self.consolidated:
            return self.some(list(self._entry.members))
        with Location(self._files.store.name, key=self.path):
            if (names := self._files.store.folders(self.path)) is None:
                raise UnsupportedError(
                    "The store cannot be listed and has no consolidated metadata. Name the arrays "
                    "to open with variables=, or consolidate the store's metadata."
                )
        return self.some(sorted(names, key=lambda name: (name.casefold(), name)))

    def child(self, name: str) -> ZarrNode | None:
        return self.some([name]).get(name)

    def some(self, names: Sequence[str]) -> dict[str, ZarrNode]:
        """Those of these members that exist, fetched side by side. It needs no listing."""
        paths = {name: join(self.path, name) for name in names if inline.is_name(name)}
        version, members = self.zarr_format, self._entry.members
        if not self.consolidated:
            self._files.expect(join(p, file) for p in paths.values() for file in _FILES[version])
        entries = {
            name: members.get(name) if self.consolidated else self._member(path)
            for name, path in paths.items()
        }
        return {
            name: _node(self._files, paths[name], version, entry, self.consolidated)
            for name, entry in entries.items()
            if entry is not None
        }

    def _member(self, path: str) -> Entry | None:
        try:
            return _read_entry(self._files, path, self.zarr_format, self._files.get)
        except (MetadataError, LimitError) as error:
            return Entry(is_array=True, document=error)


ZarrNode = ZarrArray | ZarrGroup


def open_node(
    store: Store,
    path: str,
    options: Options,
    *,
    consolidated: bool | None = None,
    zarr_format: int | None = None,
) -> ZarrNode:
    """The group or array at `path`. `consolidated=None` uses that metadata if there is any."""
    if zarr_format not in (None, 2, 3):
        raise ValueError(f"zarr_format must be 2, 3 or None, not {zarr_format!r}.")
    versions = (zarr_format,) if zarr_format else (3, 2)
    consolidated = consolidated if store.consolidates else False
    files = Documents(store, options)
    with Location(store.name):
        path = as_path(path)
        if consolidated is not False and (node := _summarised(files, "", path, versions)):
            return node
        inner = [SUMMARIES[v] for v in versions if consolidated is not False]
        files.expect(join(path, f) for f in (*inner, *(f for v in versions for f in _FILES[v])))
        if inner and path and (node := _summarised(files, path, "", versions)):
            return node
        node = _stored(files, path, versions)
        if inner and path and _summarised(files, "", "", versions):
            message = f"{path!r} is in {store.name!r}, but not in its list. {inline.MAY_BE_STALE}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        if consolidated and isinstance(node, ZarrGroup):
            raise MetadataError(
                "Consolidated metadata was asked for, but there is none for this group. Open "
                "with consolidated=False, or consolidate the store's metadata."
            )
        return node


def _node(files: Documents, path: str, version: int, entry: Entry, consolidated: bool) -> ZarrNode:
    return (ZarrArray if entry.is_array else ZarrGroup)(files, path, version, entry, consolidated)


def _summarised(files: Documents, top: str, path: str, versions: Sequence[int]) -> ZarrNode | None:
    """The node at `path` under the group `top`, if that group's consolidated metadata has it."""
    files.expect(join(top, SUMMARIES[version]) for version in versions)
    for version in versions:
        key = join(top, SUMMARIES[version])
        try:
            if (document := files.probe(key)) is None:
                continue
        except MetadataError:
            if version == 3:
                raise
            continue  # it is only a copy, and the originals may be whole
        with Location(key=key):
            root = (inline.from_v3 if version == 3 else inline.from_v2)(
                document, files.options.limits
            )
        # A subgroup that was once part of consolidated metadata may keep an empty list.
        if root is None or (top and not root.members) or (entry := root.find(path)) is None:
            return None
        return _node(files, join(top, path), version, entry, True)
    return None


def _stored(files: Documents, path: str, versions: Sequence[int]) -> ZarrNode:
    for version in versions:
        if entry := _read_entry(files, path, version, files.probe):
            return _node(files, path, version, entry, False)
    what = f"Zarr v{versions[0]}" if len(versions) == 1 else "Zarr"
    raise files.refusal or NotFoundError(
        f"No group found in store, and no array: there is no {what} metadata at {'/' + path!r}. "
        "Check the path and the group. The URL of an Icechunk repository needs 'icechunk::' first."
    )


def _read_entry(
    files: Documents, path: str, version: int, find: Callable[[str], Json | None]
) -> Entry | None:
    if version == 3:
        document = find(join(path, "zarr.json"))
        return None if document is None else inline.entry_v3(document)
    for name in (".zarray", ".zgroup"):
        if (document := find(join(path, name))) is not None:
            return Entry(name == ".zarray", document, files.get(join(path, ".zattrs")))
    return None
