"""What an xarray variable holds, without reading it.

`Variable.data` reads a lazy array, and nothing public says whether it would. These can go when a
variable gives its array as it is.
https://github.com/pydata/xarray/blob/main/xarray/core/variable.py
"""

from __future__ import annotations

from typing import Any

from xarray import Variable


def data_of(variable: Variable) -> Any:
    """The array itself: NumPy's, Dask's, a device's, or a lazy one in xarray's wrappers."""
    return variable._data


def is_in_memory(variable: Variable) -> bool:
    """Whether the values are a NumPy array or an index, bare or in xarray's cache."""
    return variable._in_memory


def with_data(variable: Variable, data: Any, kind: type[Variable] = Variable) -> Variable:
    """A variable of this class around `data`, unread and unconverted, and otherwise the same."""
    return kind(variable.dims, data, variable.attrs, variable.encoding, fastpath=True)
