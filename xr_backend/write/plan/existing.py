"""A group as it is stored, and where in its arrays a write goes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from xarray import Dataset, Variable, conventions

from xr_backend.arrays.hierarchy import ArrayNode, GroupNode, open_node
from xr_backend.arrays.stored import StoredArray
from xr_backend.engine.members import bounds_names
from xr_backend.engine.raw import raw_variable
from xr_backend.errors import MetadataError, NotFoundError, UnsupportedError
from xr_backend.options import Options
from xr_backend.stores.base import Store
from xr_backend.write.encode.cf import timing

Region = dict[Hashable, slice]


class Existing:
    """It has no `node`, and no arrays, if there is no such group or that is being replaced."""

    def __init__(self, store: Store, options: Options, node: GroupNode | None = None) -> None:
        self.store, self.options, self.node = store, options, node
        members = node.children() if node else {}
        self.arrays = {name: each for name, each in members.items() if isinstance(each, ArrayNode)}

    @classmethod
    def at(cls, store: Store, path: str, options: Options) -> Existing:
        try:
            node = open_node(store, path, options, consolidated=False)
        except NotFoundError:
            return cls(store, options)
        if not isinstance(node, GroupNode):
            raise UnsupportedError(f"{'/' + path!r} is an array, not a group. Choose another path.")
        _ = node.attrs  # which checks the document
        return cls(store, options, node)

    @cached_property
    def sizes(self) -> dict[Hashable, int]:
        along = (zip(n.dims or (), n.document["shape"], strict=False) for n in self.arrays.values())
        return {dim: size for pairs in along for dim, size in pairs}

    def array(self, name: str) -> StoredArray:
        node = self.arrays[name]
        return StoredArray(self.store, node.path, node.meta, self.options)

    def raw(self, name: str) -> Variable:
        """The stored variable. Bounds are given the units of the times that they bound."""
        dims: Any = self.arrays[name].dims
        if dims is None or None in dims:
            raise MetadataError("The array has no dimension names. Write to it with open_array.")
        variable = raw_variable(self.array(name), dims, fill_is_mask=None, keep=False)
        for attrs in self._time_attrs:
            if name in bounds_names([attrs]):
                variable.attrs = timing(attrs) | variable.attrs
        return variable

    @cached_property
    def _time_attrs(self) -> list[dict[str, Any]]:
        every = (node.attrs for node in self.arrays.values())
        return [attrs for attrs in every if "since" in str(attrs.get("units"))]

    def region(self, dataset: Dataset, wanted: Any, above: Region) -> Region:
        """The slices on the dataset's dimensions. `above` has those of the groups above it."""
        wanted = dict.fromkeys(dataset.dims, "auto") if wanted == "auto" else wanted or {}
        region = {}
        for dim in filter(dataset.dims.__contains__, wanted):
            part = wanted[dim]
            if isinstance(part, str) and part == "auto":
                unlabelled = above.get(dim, slice(0, dataset.sizes[dim]))
                part = self._locate(dataset, dim) if dim in dataset.variables else unlabelled
            if not isinstance(part, slice) or part.step not in (None, 1):
                raise ValueError(f"A region takes 'auto' or slices with step 1, not {part!r}.")
            region[dim] = part
        return region

    def _locate(self, dataset: Dataset, dim: Any) -> slice:
        if dim not in self.arrays:
            raise NotFoundError(f"The store has no coordinate {dim!r}. Give the region as a slice.")
        labels = conventions.decode_cf_variable(dim, self.raw(dim)).values
        found = pd.Index(labels).get_indexer(pd.Index(dataset[dim].values))
        if (found < 0).any():
            raise NotFoundError(
                f"Not all values of the coordinate {dim!r} are in the store. To add some, use "
                "append_dim=."
            )
        if (np.diff(found) != 1).any():
            raise UnsupportedError(
                f"The values of {dim!r} do not lie side by side, in order, in the store. Write "
                "each stretch by itself."
            )
        return slice(int(found[0]), int(found[-1]) + 1) if len(found) else slice(0, 0)


def box_of(
    variable: Variable, stored: Variable, region: Mapping[Hashable, slice], append_dim: Hashable
) -> list[range]:
    """The positions that a variable with the stored one's dimensions is written to."""
    box = []
    for dim, given, length in zip(stored.dims, variable.shape, stored.shape, strict=True):
        along = range(length)[region.get(dim, slice(None))]
        if dim == append_dim:
            along = range(length, length + given)
        if len(along) != given:
            raise MetadataError(
                f"The dimension {dim!r} has length {given}, but {len(along)} where it would be "
                "written. Use region= for a part of an array, or append_dim= to grow it."
            )
        box.append(along)
    return box


def check_whole_shards(array: StoredArray, dims: tuple, box: list[range], region: Region) -> None:
    """Two processes that each rewrote a shard would undo each other's work."""
    for dim, along, grid, length in zip(
        dims, box, array.meta.shards, array.meta.shape, strict=True
    ):
        for edge in (along.start, along.stop) if dim in region and along else ():
            start = grid.start(cell := grid.cell_of(edge))
            if edge not in (start, length):
                raise UnsupportedError(
                    f"The region {along.start}:{along.stop} of {dim!r} splits the shard at "
                    f"{start}:{start + grid.size(cell)}. Write whole shards or, if no other "
                    "process writes to this one meanwhile, pass safe_chunks=False."
                )
