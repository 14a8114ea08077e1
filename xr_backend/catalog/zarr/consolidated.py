"""Consolidated metadata: the documents of a whole hierarchy, in one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from xr_backend.catalog.zarr import documents as d
from xr_backend.errors import MetadataError
from xr_backend.runtime.options import Limits

MAY_BE_STALE = (
    "The consolidated metadata may be stale: open with consolidated=False, or consolidate it again."
)


@dataclass
class Entry:
    """A group or array. Its documents are as stored, and have not been checked."""

    is_array: bool = False
    document: Any = None  # None for a group that only its members imply
    attrs: Any = None
    members: dict[str, Entry] = field(default_factory=dict)

    def find(self, path: str) -> Entry | None:
        entry = self
        for name in filter(None, path.split("/")):
            if name not in entry.members:
                return None
            entry = entry.members[name]
        return entry

    def make(self, path: str, limits: Limits) -> Entry:
        names = path.split("/") if path else []
        limits.check("json_depth", len(names), "The nesting of groups")
        entry = self
        for name in names:
            if not is_name(name):
                raise MetadataError(
                    f"The consolidated metadata lists {d.brief(path)}, which is no place inside "
                    "the store. Consolidate it again, or open with consolidated=False."
                )
            if name not in entry.members:
                entry.members[name] = Entry()
            entry = entry.members[name]
        return entry


def is_name(name: str) -> bool:
    """Whether a member of this name would lie directly inside its group."""
    return bool(name.strip(".")) and "/" not in name and "\0" not in name


def entry_v3(document: Any) -> Entry:
    """Whatever does not say that it is a group is an array, which can then be left out."""
    fields = document if isinstance(document, dict) else {}
    return Entry(fields.get("node_type") != "group", document, fields.get("attributes"))


def from_v3(document: d.Json, limits: Limits) -> Entry | None:
    """The hierarchy that a group's document holds, if it holds one."""
    root = entry_v3(document)
    return root if _add_members(root, limits) else None


def _add_members(group: Entry, limits: Limits) -> bool:
    inline = None if group.is_array else group.document.get("consolidated_metadata")
    if not isinstance(inline, dict) or inline.get("kind") != "inline":
        return False
    for path, document in d.mapping(inline.get("metadata"), "Consolidated metadata").items():
        found, entry = entry_v3(document), group.make(path.removeprefix("/") or "/", limits)
        entry.is_array, entry.document, entry.attrs = found.is_array, document, found.attrs
        _add_members(entry, limits)
    return True


def from_v2(document: d.Json, limits: Limits) -> Entry:
    """The hierarchy in `.zmetadata`."""
    if (version := document.get("zarr_consolidated_format", 1)) != 1:
        raise d.malformed("zarr_consolidated_format", "1", version)
    root, attrs = Entry(), {}
    for key, value in d.mapping(document.get("metadata"), "Consolidated metadata").items():
        path, _, name = key.removeprefix("/").rpartition("/")
        if name == ".zattrs":
            attrs[path] = value
        elif name in (".zarray", ".zgroup") and not (entry := root.make(path, limits)).is_array:
            entry.is_array, entry.document = name == ".zarray", value
    for path, value in attrs.items():
        if found := root.find(path):
            found.attrs = value
    return root
