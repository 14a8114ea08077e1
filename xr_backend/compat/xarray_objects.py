"""An xarray object with other variables of the same shapes in it.

`assign` and `assign_coords` would align them and rebuild indexes, and `copy(data=)` takes neither
coordinates nor an unread array. These can go when it takes variables.
https://github.com/pydata/xarray/blob/main/xarray/core/dataset.py
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from xarray import DataArray, Dataset, Variable


def dataset_with(dataset: Dataset, variables: Mapping[Hashable, Variable]) -> Dataset:
    """A shallow copy, with these in place of its variables of the same names."""
    result = dataset.copy()
    result._variables.update(variables)
    return result


def array_with(array: DataArray, data: Variable, coords: Mapping[Hashable, Variable]) -> DataArray:
    """The array's name and indexes, with this data and all of these coordinates."""
    return array._replace(data, dict(coords))
