"""Which arrays of a group become variables. No array's codecs or dtype are looked at."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from xr_backend.catalog.nodes import ArrayNode, GroupNode, Node
from xr_backend.compat.xarray_conventions import CF_RELATED_DATA
from xr_backend.engine.request import OpenRequest


def array_members(
    group: GroupNode, request: OpenRequest, inherited: Iterable[str] = ()
) -> dict[str, ArrayNode]:
    """All the group's arrays, or those that `variables=` names and the coordinates they use.

    `inherited` are dimensions of groups further down, whose coordinates may be here.
    """
    if request.variables is None:
        return _arrays(group.children())

    found: dict[str, ArrayNode] = {}
    tried: set[str] = set()

    def look_up(names: Iterable[str | None]) -> dict[str, ArrayNode]:
        new = [name for name in dict.fromkeys(names) if name and name not in tried]
        tried.update(new)
        return _arrays(group.some(new))

    new = look_up([*request.variables, *inherited])
    while new:
        found |= new
        kept = [node for name, node in new.items() if name not in request.drop_variables]
        new = look_up(name for node in kept for name in _referred(node, request))
    dims = {dim for node in found.values() for dim in node.dims or ()}
    for name, node in look_up(words(group.attrs, "coordinates") if found else ()).items():
        if dims.issuperset(node.dims or ()):
            found[name] = node
    return found


def _arrays(nodes: Mapping[str, Node]) -> dict[str, ArrayNode]:
    return {name: node for name, node in nodes.items() if isinstance(node, ArrayNode)}


def _referred(node: ArrayNode, request: OpenRequest) -> list[str | None]:
    """The names that could be the node's coordinates."""
    how = request.decoders["decode_coords"]
    attributes = (
        ("coordinates", *CF_RELATED_DATA) if how == "all" else ("coordinates",) if how else ()
    )
    return [*(node.dims or ()), *(word for name in attributes for word in words(node.attrs, name))]


def words(attrs: Mapping[str, Any], name: str) -> list[str]:
    """The variables that a CF attribute names."""
    value = attrs.get(name)
    return value.replace(":", " ").split() if isinstance(value, str) else []


def bounds_names(attributes: Iterable[Mapping[str, Any]]) -> set[str]:
    """The variables that these attributes name as the bounds of a coordinate's cells."""
    return {
        w for attrs in attributes for name in ("bounds", "climatology") for w in words(attrs, name)
    }
