"""Publishing v3 documents, with the groups above them and their consolidated metadata."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping

from xr_backend.catalog.zarr.create import group_document
from xr_backend.catalog.zarr.documents import Json
from xr_backend.catalog.zarr.files import Documents, join
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store
from xr_backend.write.commit.journal import Journal

_SUMMARY = "consolidated_metadata"
_UNFINISHED = "unfinished_write"


def key_of(path: str) -> str:
    return join(path, "zarr.json")


def ancestors(path: str) -> list[str]:
    """The groups above `path`, from the root down."""
    names = path.split("/") if path else []
    return ["/".join(names[:n]) for n in range(len(names))]


def is_under(path: str, top: str) -> bool:
    return not top or f"{path}/".startswith(f"{top}/")


def journal_of(
    store: Store, options: Options, documents: Mapping[str, Json], summarised: Collection[str]
) -> Journal:
    """To write documents, by path. Groups that are consolidated, or `summarised`, stay true."""
    files = Documents(store, options)
    above = {top for path in (*documents, *summarised) for top in ancestors(path)}
    above = (above | set(summarised)) - documents.keys()
    files.expect(map(key_of, above))
    stored = {path: files.get(key_of(path)) for path in above}
    new = {path: group_document() for path in above if stored[path] is None} | dict(documents)
    known = {path: document for path, document in stored.items() if document} | new
    tops = [path for path in known if path in summarised or _has_summary(known[path])]
    if tops and store.consolidates:
        everything = _walk(files, known)
        new |= {top: known[top] | {_SUMMARY: _summary(everything, top)} for top in tops}
    return Journal(store, {key_of(path): _dump(each) for path, each in new.items()}, options)


def summaries_above(store: Store, options: Options, path: str) -> dict[str, Json]:
    """The groups whose consolidated metadata describes `path`."""
    files = Documents(store, options)
    found = {top: files.get(key_of(top)) for top in ancestors(path)}
    return {top: document for top, document in found.items() if document and _has_summary(document)}


def unsummarise(store: Store, groups: Mapping[str, Json]) -> None:
    for top, document in groups.items():
        store.put(key_of(top), [_dump({k: v for k, v in document.items() if k != _SUMMARY})])
    store.flush(map(key_of, groups))


def is_unfinished(store: Store, options: Options, path: str) -> bool:
    return _UNFINISHED in (Documents(store, options).get(key_of(path)) or {})


def mark_unfinished(store: Store, path: str) -> None:
    """Put a group there with a field that readers do not know, and so must refuse."""
    store.put(key_of(path), [_dump(group_document() | {_UNFINISHED: {"must_understand": True}})])


def _has_summary(document: Json) -> bool:
    return isinstance(document.get(_SUMMARY), dict)


def _walk(files: Documents, known: Mapping[str, Json]) -> dict[str, Json]:
    """The documents of the whole store, once the `known` ones are written."""
    found, level = dict(known), [""]
    while level:
        files.expect(key_of(path) for path in level if path not in known)
        groups = []
        for path in level:
            document = known.get(path) or files.get(key_of(path))
            if document is not None and _UNFINISHED not in document:
                found[path] = document
                groups += [path] if document.get("node_type") == "group" else []
        level = [join(path, name) for path in groups for name in files.store.folders(path) or ()]
    return found


def _summary(documents: Mapping[str, Json], top: str) -> Json:
    """As zarr-python writes it. To read it back, it needs the members of a group side by side."""

    def inline(metadata: Json) -> Json:
        return {"kind": "inline", "must_understand": False, "metadata": metadata}

    def order(path: str) -> tuple[int, str, str]:
        return path.count("/"), path.rpartition("/")[0], path.casefold()

    members = {}
    for path in sorted(documents, key=order):
        if path != top and is_under(path, top):
            is_group = documents[path].get("node_type") == "group"
            emptied = {_SUMMARY: inline({})} if is_group else {}
            members[path[len(top) :].lstrip("/")] = documents[path] | emptied
    return inline(members)


def _dump(document: Json) -> bytes:
    return json.dumps(document).encode()
