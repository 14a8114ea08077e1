"""A group as it is stored."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import Any

from xarray import Variable

from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.hierarchy import ZarrArray, ZarrGroup, open_node
from xr_backend.engine.members import bounds_names
from xr_backend.engine.raw import raw_variable
from xr_backend.errors import MetadataError, NotFoundError, UnsupportedError
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store
from xr_backend.write.encode.cf import timing
from xr_backend.write.encode.meaning import counts_dates


class Existing:
    """It has no `node`, and no arrays, if there is no such group or that is being replaced."""

    def __init__(self, store: Store, options: Options, node: ZarrGroup | None = None) -> None:
        self.store, self.options, self.node = store, options, node
        members = node.children() if node else {}
        self.arrays = {name: each for name, each in members.items() if isinstance(each, ZarrArray)}
        self._groups = [each for each in members.values() if isinstance(each, ZarrGroup)]

    @classmethod
    def at(cls, store: Store, path: str, options: Options, zarr_format: int | None) -> Existing:
        try:
            node = open_node(store, path, options, consolidated=False, zarr_format=zarr_format)
        except NotFoundError:
            return cls(store, options)
        if not isinstance(node, ZarrGroup):
            raise UnsupportedError(f"{'/' + path!r} is an array, not a group. Choose another path.")
        _ = node.attrs  # which checks the document
        return cls(store, options, node)

    @cached_property
    def sizes(self) -> dict[Hashable, int]:
        along = (zip(n.dims or (), n.document["shape"], strict=False) for n in self.arrays.values())
        return {dim: size for pairs in along for dim, size in pairs}

    def labelling(self, dim: Any) -> Existing | None:
        """The group that has this dimension's coordinate: this one or, as in a tree, one above."""
        if dim in self.arrays:
            return self if self.arrays[dim].dims == (dim,) else None
        group = self if dim in self.sizes else None
        while group is not None and dim not in group.arrays:
            group = group._parent
        fits = group is not None and group.sizes.get(dim) == self.sizes[dim]
        return group.labelling(dim) if group and fits else None

    def labelled_by(self, dims: set[Any]) -> set[str]:
        """The paths of the arrays over these dims, also in the groups that inherit their labels."""
        found = {
            node.path
            for name, node in self.arrays.items()
            if dims <= set(node.dims or ()) and node.dims != (name,)
        }
        for node in self._groups if len(dims) == 1 else ():
            below, (dim,) = Existing(self.store, self.options, node), dims
            if dim not in below.arrays and below.sizes.get(dim) in (None, self.sizes.get(dim)):
                found |= below.labelled_by(dims)
        return found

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
    def _parent(self) -> Existing | None:
        if self.node is None or not self.node.path:
            return None
        above = self.node.path.rpartition("/")[0]
        return Existing.at(self.store, above, self.options, self.node.zarr_format)

    @cached_property
    def _time_attrs(self) -> list[dict[str, Any]]:
        every = (node.attrs for node in self.arrays.values())
        return [attrs for attrs in every if counts_dates(attrs)]
