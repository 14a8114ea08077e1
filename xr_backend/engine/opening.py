"""Opening a store as a dataset, as groups or as a tree."""

from __future__ import annotations

import os
import posixpath
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from xarray import Dataset, DataTree

from xr_backend.catalog.formats import find_node
from xr_backend.catalog.nodes import ArrayNode, GroupNode, Node
from xr_backend.catalog.zarr.consolidated import MAY_BE_STALE
from xr_backend.catalog.zarr.hierarchy import ZarrGroup
from xr_backend.engine import hooks
from xr_backend.engine.dataset import build_dataset
from xr_backend.engine.members import array_members
from xr_backend.engine.request import OpenRequest
from xr_backend.errors import MetadataError, NotFoundError
from xr_backend.runtime.location import Location
from xr_backend.stores.base import Store
from xr_backend.stores.resolve import open_store

hooks.install()


def open_dataset(source: Any, keywords: Mapping[str, Any]) -> Dataset:
    request = OpenRequest.of(keywords)
    with _opened(source, request) as (store, node):
        dataset = _dataset(store, node, request)
        _check_found(request, node, [dataset])
    return _from(source, store, dataset)


def open_groups(source: Any, keywords: Mapping[str, Any]) -> dict[str, Dataset]:
    return _groups(source, OpenRequest.of(keywords))[1]


def open_datatree(source: Any, keywords: Mapping[str, Any]) -> DataTree:
    store, groups = _groups(source, OpenRequest.of(keywords))
    try:
        return _from(source, store, DataTree.from_dict(groups))
    except ValueError as error:
        with Location(store.name):
            raise MetadataError(
                f"The groups do not form a DataTree; open them with xarray.open_groups. {error}"
            ) from None


def _groups(source: Any, request: OpenRequest) -> tuple[Store, dict[str, Dataset]]:
    with _opened(source, request, deep=True) as (store, node):
        groups = _descend(store, node, request)
        _check_found(request, node, list(groups.values()))
    # These are the keys of engine="zarr": absolute, or relative to the group that was asked for.
    return store, {
        (path or ".") if request.group else f"/{path}": _from(source, store, dataset)
        for path, dataset in groups.items()
    }


def _descend(store: Store, node: Node, request: OpenRequest) -> dict[str, Dataset]:
    """The datasets of `node` and of every group below it, by their path from it."""
    below: dict[str, Dataset] = {}
    for name, child in node.children().items() if isinstance(node, GroupNode) else ():
        if isinstance(child, GroupNode):
            found = _descend(store, child, request)
            below |= {f"{name}/{path}".rstrip("/"): dataset for path, dataset in found.items()}
    inherited = [str(dim) for dataset in below.values() for dim in dataset.dims]
    return {"": _dataset(store, node, request, inherited), **below}


def _dataset(
    store: Store,
    node: Node,
    request: OpenRequest,
    inherited: list[str] | None = None,
) -> Dataset:
    if isinstance(node, GroupNode):
        members = array_members(node, request, inherited or ())
        dataset = build_dataset(store, members, node.attrs, request)
        dataset.encoding |= node.encoding
        return dataset
    assert isinstance(node, ArrayNode)
    name = posixpath.basename(node.path or store.name.rstrip("/").replace(os.sep, "/"))
    return build_dataset(
        store, {name.removesuffix(".zip").removesuffix(".zarr") or "data": node}, {}, request
    )


@contextmanager
def _opened(
    source: Any, request: OpenRequest, *, deep: bool = False
) -> Iterator[tuple[Store, Node]]:
    store = open_store(
        getattr(source, "zarr_group", source), request.options, request.storage_options
    )
    with Location(store.name):
        node = find_node(
            store,
            request.group or "",
            request.options,
            deep=deep,
            auto_complex=bool(request.auto_complex),
            consolidated=request.consolidated,
            zarr_format=request.zarr_format,
        )
        listed = isinstance(node, ZarrGroup) and not node.consolidated and request.variables is None
        if listed and request.consolidated is None and store.consolidates:
            warnings.warn(
                "Failed to open Zarr store with consolidated metadata, so each array's is read "
                "by itself, which is slower. Consolidate it, or pass consolidated=False.",
                RuntimeWarning,
                stacklevel=1,
            )
        yield store, node


def _check_found(request: OpenRequest, node: Node, datasets: list[Dataset]) -> None:
    found = {name for dataset in datasets for name in dataset.variables} | request.drop_variables
    if absent := [name for name in request.variables or () if name not in found]:
        raise NotFoundError(
            f"variables= names {absent}, but there is no such array. Check the spelling, and "
            "name any group with group=.",
            *[MAY_BE_STALE] * node.consolidated,
        )


def _from(source: Any, store: Store, opened: Any) -> Any:
    """xarray would record the source as it was given, with any secret in its URL."""
    if isinstance(source, str | os.PathLike):
        opened.encoding["source"] = store.name
    return opened
