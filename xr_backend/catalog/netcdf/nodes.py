"""A file's groups and variables, once they have been read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xr_backend.catalog.metadata import Dims
from xr_backend.catalog.netcdf.metadata import FileMeta
from xr_backend.catalog.nodes import ArrayNode, GroupNode, Node
from xr_backend.errors import NotFoundError, XrBackendError


class _InFile(Node):
    consolidated = False

    def __init__(self, format: str, path: str, attrs: dict[str, Any]) -> None:
        self._format, self.path, self._attrs = format, path, attrs

    @property
    def format(self) -> str:
        return self._format

    @property
    def attrs(self) -> dict[str, Any]:
        return self._attrs


class FileArray(_InFile, ArrayNode):
    def __init__(self, format: str, path: str, meta: FileMeta | XrBackendError) -> None:
        super().__init__(format, path, meta.attrs if isinstance(meta, FileMeta) else {})
        self._meta = meta

    @property
    def dims(self) -> Dims:
        return self._meta.dims if isinstance(self._meta, FileMeta) else None

    @property
    def meta(self) -> FileMeta:
        if isinstance(self._meta, XrBackendError):
            self._meta.variable = self.path
            raise self._meta
        return self._meta


class FileGroup(_InFile, GroupNode):
    def __init__(self, format: str, path: str, attrs: dict[str, Any], unlimited: set[str]) -> None:
        super().__init__(format, path, attrs)
        self._unlimited = unlimited
        self.members: dict[str, Node] = {}

    @property
    def encoding(self) -> dict[str, Any]:
        return {"unlimited_dims": set(self._unlimited)}

    def children(self) -> dict[str, Node]:
        return self.members

    def some(self, names: Sequence[str]) -> dict[str, Node]:
        return {name: self.members[name] for name in names if name in self.members}

    def find(self, path: str) -> Node:
        node: Node = self
        for name in filter(None, path.split("/")):
            if isinstance(node, FileArray):
                _ = node.meta  # a link that was not followed says so
            if not isinstance(node, FileGroup) or name not in node.members:
                raise NotFoundError(
                    f"Group not found: the file has no group or variable {path!r}. "
                    "`xr-backend info` lists what it has."
                )
            node = node.members[name]
        return node
