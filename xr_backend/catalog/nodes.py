"""The groups and arrays of a store, whichever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xr_backend.catalog.metadata import ArrayMeta, Dims


class Node(ABC):
    path: str  # with no outer slashes
    consolidated: bool  # whether it came from Zarr's consolidated metadata

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    @abstractmethod
    def format(self) -> str:
        """Such as "Zarr v3" or "NetCDF-4"."""

    @property
    @abstractmethod
    def attrs(self) -> dict[str, Any]: ...


class ArrayNode(Node):
    """One that cannot be read raises only when it is asked, so that it can be left out."""

    @property
    @abstractmethod
    def dims(self) -> Dims: ...

    @property
    @abstractmethod
    def meta(self) -> ArrayMeta: ...


class GroupNode(Node):
    @property
    def encoding(self) -> dict[str, Any]:
        """That of its dataset."""
        return {}

    @abstractmethod
    def children(self) -> Mapping[str, Node]: ...

    @abstractmethod
    def some(self, names: Sequence[str]) -> Mapping[str, Node]:
        """Those of these members that exist."""


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children().values() if isinstance(node, GroupNode) else ():
        yield from walk(child)
