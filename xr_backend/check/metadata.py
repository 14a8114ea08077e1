"""Walking a hierarchy by its own documents, and comparing consolidated copies with them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from xr_backend.catalog.formats import find_node
from xr_backend.catalog.metadata import check_objects
from xr_backend.catalog.nodes import ArrayNode, Node, walk
from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr import consolidated as inline
from xr_backend.catalog.zarr.files import Documents, join
from xr_backend.catalog.zarr.hierarchy import SUMMARIES, ZarrArray, ZarrGroup, ZarrNode, open_node
from xr_backend.check.findings import Finding, finding_of
from xr_backend.errors import NotFoundError, UnsupportedError, XrBackendError
from xr_backend.runtime.location import Location
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store

Copies = dict[str, ZarrNode | None]
"""A node as each consolidated document above it has it, by that document's key."""


class MetadataCheck:
    def __init__(self, store: Store, options: Options) -> None:
        self._store, self._options, self._files = store, options, Documents(store, options)
        self.arrays: list[StoredArray] = []  # those whose chunks can be checked
        self.faults: list[Finding] = []  # what is damaged or unsupported
        self.warnings: list[str] = []

    def run(self, path: str, zarr_format: int | None) -> None:
        """Check the node at `path` and all below it. It is an error if there is none."""
        store, options = self._store, self._options
        top, copies = None, Copies()
        with self._noting(path), suppress(NotFoundError):
            top = find_node(
                store, path, options, deep=True, consolidated=False, zarr_format=zarr_format
            )
        if not isinstance(top, ZarrNode | None):
            return self._visit_file(top)
        if top is None:
            with self._noting(path):
                copy = find_node(store, path, options, zarr_format=zarr_format)
                assert isinstance(copy, ZarrNode)
                copies[SUMMARIES[copy.zarr_format]] = copy
        elif path:
            with self._noting(""), suppress(NotFoundError):
                root = open_node(
                    store, "", options, consolidated=False, zarr_format=top.zarr_format
                )
                copies = {key: _below(copy, path) for key, copy in self._summary(root).items()}
        self._visit(path, top, copies)

    def _visit_file(self, top: Node) -> None:
        for node in walk(top):
            if isinstance(node, ArrayNode):
                with self._noting(node.path):
                    self._add(node)

    def _add(self, node: ArrayNode) -> None:
        check_objects(node.meta, self._options.limits, each_axis=False)
        self.arrays.append(StoredArray(self._store, node.path, node.meta, self._options))

    def _visit(self, path: str, node: ZarrNode | None, copies: Copies) -> None:
        if isinstance(node, ZarrGroup):
            copies = copies | self._summary(node)
            if not (copies or self.faults) and self._store.folders(path) is None:
                raise UnsupportedError(
                    "The store cannot be listed and has no consolidated metadata. Verify each "
                    "array by its path."
                )
        self._compare(path, node, copies)
        node = node or next(filter(None, copies.values()), None)
        with self._noting(path):
            if isinstance(node, ZarrArray):
                self._add(node)
            elif node is not None:
                self._options.limits.check("json_depth", path.count("/"), "The nesting of groups")
                self._visit_members(node, copies)
                _ = node.attrs

    def _visit_members(self, group: ZarrGroup, copies: Copies) -> None:
        copied = {
            key: c.children() if isinstance(c, ZarrGroup) else {} for key, c in copies.items()
        }
        names = dict.fromkeys(name for members in copied.values() for name in members)
        found: dict[str, ZarrNode] = {}
        if not group.consolidated:
            folders = self._store.folders(group.path)
            found = group.some([*names, *(name for name in folders or () if name not in names)])
            self.warnings += (
                f"The folder {join(group.path, name)!r} has no metadata. If it holds an array, "
                "that is lost to readers."
                for name in folders or ()
                if name not in found and name not in names and not name.startswith(".")
            )
        for name in names | found:
            below = {key: members.get(name) for key, members in copied.items()}
            self._visit(join(group.path, name), found.get(name), below)
        self._check_lengths(found)

    def _check_lengths(self, members: dict[str, ZarrNode]) -> None:
        """An append that stopped half way leaves arrays that disagree."""
        lengths: dict[str | None, dict[int, str]] = {}
        for node in members.values():
            if isinstance(node, ZarrArray):
                with suppress(XrBackendError):
                    for dim, length in zip(node.meta.dims or (), node.meta.shape, strict=False):
                        lengths.setdefault(dim, {}).setdefault(length, node.path)
        for dim, owners in lengths.items():
            if dim and len(owners) > 1:
                where = " and ".join(f"{length} in {path!r}" for length, path in owners.items())
                self.warnings.append(f"Dimension {dim!r} has length {where}; xarray refuses that.")

    def _summary(self, group: ZarrNode) -> Copies:
        """The group as its own consolidated metadata has it, if it has any."""
        if isinstance(group, ZarrArray) or not self._store.consolidates:
            return {}
        key = join(group.path, SUMMARIES[group.zarr_format])
        limits, root = self._options.limits, None
        with self._noting(group.path), Location(key=key):
            if group.zarr_format == 3:
                root = inline.from_v3(group.document, limits)
            elif (document := self._files.probe(key)) is not None:
                root = inline.from_v2(document, limits)
        if root is None or (group.path and not root.members):
            return {}
        return {key: ZarrGroup(self._files, group.path, group.zarr_format, root, True)}

    def _compare(self, path: str, node: ZarrNode | None, copies: Copies) -> None:
        for key, copy in copies.items():
            if problem := _difference(node, copy):
                reason = f"The consolidated metadata is stale: {problem}. Consolidate it again."
                self.faults.append(Finding(path, key, None, reason))

    @contextmanager
    def _noting(self, path: str) -> Iterator[None]:
        try:
            yield
        except XrBackendError as error:
            if isinstance(error, NotFoundError) or self._store.is_outage(error):
                raise
            if (finding := finding_of(error, path)) not in self.faults[-1:]:
                self.faults.append(finding)


def _below(node: ZarrNode | None, path: str) -> ZarrNode | None:
    for name in path.split("/"):
        node = node.child(name) if isinstance(node, ZarrGroup) else None
    return node


def _difference(node: ZarrNode | None, copy: ZarrNode | None) -> str | None:
    if node is None or copy is None:
        lost = "it lists this, which has no metadata of its own"
        return "it does not list this" if node else lost if copy else None
    try:
        real = _meaning(node)
    except XrBackendError:
        return None  # which is reported by itself
    try:
        copied = _meaning(copy)
    except XrBackendError:
        return "its copy of this metadata is malformed"
    differing = [name for name in real if real[name] != copied.get(name)]
    return f"it differs in {', '.join(differing)}" if differing else None


def _meaning(node: ZarrNode) -> dict[str, object]:
    """What the metadata says. Writers respell documents when they consolidate them."""
    if isinstance(node, ZarrGroup):
        return {"kind": "group", "attributes": json.dumps(node.attrs, sort_keys=True)}
    meta = node.meta
    return {
        "kind": "array",
        "shape": meta.shape,
        "data type": meta.dtype,
        "fill value": repr(meta.fill_value),
        "chunks": (meta.shards, meta.chunks),
        "codecs": repr((meta.chain.steps, meta.sharding)),
        "chunk keys": meta.key((0,) * len(meta.shape)),
        "dimensions": meta.dims,
        "attributes": json.dumps(meta.attrs, sort_keys=True),
    }
