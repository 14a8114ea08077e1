"""From what a user saves to groups, and from a group's dataset to its variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xarray import DataArray, Dataset, DataTree, Variable

from xr_backend.catalog.zarr.consolidated import is_name
from xr_backend.compat.xarray_conventions import encode_dataset_coordinates
from xr_backend.errors import NotFoundError, UnsupportedError
from xr_backend.runtime.location import Location
from xr_backend.write.encode import cf, storage
from xr_backend.write.plan import shapes

Groups = Mapping[str, tuple[Dataset, Mapping]]
"""Each group's dataset and encoding, by its path below the first. Parents come first."""


def groups_of(obj: Any, encoding: Mapping, *, inherit: bool) -> Groups:
    if isinstance(obj, DataTree):
        if unknown := sorted(set(encoding) - set(obj.groups)):
            raise ValueError(f"A tree's encoding is by group, and it has no group {unknown[0]!r}.")
        return {
            "" if node is obj else path: (
                node.to_dataset(inherit=inherit or node is obj),
                encoding.get(node.path, {}),
            )
            for path, node in obj.subtree_with_keys
        }
    if isinstance(obj, DataArray):  # under the names that xarray.open_dataarray knows
        name, clashes = obj.name, obj.name in obj.coords or obj.name in obj.dims
        obj = obj.to_dataset(name="__xarray_dataarray_variable__" if clashes or not name else name)
        obj.attrs |= {"__xarray_dataarray_name__": name} if clashes else {}
    if not isinstance(obj, Dataset):
        raise TypeError(f"Pass a Dataset, DataArray or DataTree, not a {type(obj).__name__}.")
    return {"": (obj, encoding)}


def variables_of(dataset: Dataset, encoding: Mapping) -> tuple[dict[str, Variable], dict]:
    """The variables, each with the encoding to save it by, and the group's attributes."""
    if unknown := [name for name in encoding if name not in dataset.variables]:
        raise NotFoundError(f"encoding= names {unknown}, but there is no such variable to write.")
    if bad := [name for name in dataset.variables if not (isinstance(name, str) and is_name(name))]:
        raise UnsupportedError(f"Zarr does not allow the names {bad}. Rename those variables.")
    variables, attrs = encode_dataset_coordinates(dataset)
    for name, variable in variables.items():
        if name in encoding:
            with Location(variable=name):
                storage.check_keys(encoding[name])
            variable.encoding = encoding[name]
        else:
            variable.encoding = storage.inherited(variable) | shapes.inherited(variable)
    cf.lend_to_bounds(variables)
    return variables, attrs
