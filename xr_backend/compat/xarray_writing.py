"""What xarray does before it writes a NetCDF file.

This can go when it refuses by itself to overwrite the file that it is to read from.
https://github.com/pydata/xarray/blob/main/xarray/backends/writers.py
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from xarray import DataTree, Variable

from xr_backend.compat.wrapping import wrap


def before_to_netcdf(check: Callable[[Iterable[Variable], Any], None]) -> None:
    """Have xarray call `check` with the variables and the target, before it opens that."""

    def diverted(own: Callable[..., Any], data: Any, *args: Any, **options: Any) -> Any:
        target = args[0] if args else options.get("path_or_file", options.get("filepath"))
        groups = data.subtree if isinstance(data, DataTree) else [data]
        check((each for group in groups for each in group.variables.values()), target)
        return own(data, *args, **options)

    wrap("xarray.backends.writers", "to_netcdf", diverted)
    wrap("xarray.backends.writers", "_datatree_to_netcdf", diverted)
