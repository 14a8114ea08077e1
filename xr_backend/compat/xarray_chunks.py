"""Which library xarray would chunk with.

This can go when `guess_chunkmanager` is exported.
https://github.com/pydata/xarray/blob/main/xarray/namedarray/parallelcompat.py
"""

from __future__ import annotations

from typing import Any

from xarray.namedarray.parallelcompat import guess_chunkmanager


def chunks_with_dask(chunked_array_type: Any) -> bool:
    """Whether `Variable.chunk` would make one of Dask's own arrays, and not dask-array's."""
    from dask.array.core import Array

    return guess_chunkmanager(chunked_array_type).array_cls is Array


def chunks_with_dask_array(chunked_array_type: Any) -> bool:
    """Whether `Variable.chunk` would make one of dask-array's arrays."""
    return guess_chunkmanager(chunked_array_type).array_cls.__module__.startswith("dask_array.")
