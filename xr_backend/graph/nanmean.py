"""Dask's `nanmean`, which is what xarray's `mean` calls, without its copies of each block."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from dask.array.core import Array
from dask.array.reductions import mean_agg, mean_combine, reduction
from numpy.typing import NDArray

_SLAB_BYTES = 2**19


def nanmean(a: Array, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array | None:
    """The same bits as Dask's. None for arrays that it would not speed up."""
    if type(a._meta) is not np.ndarray or a.dtype.char not in "fd" or dtype is not None:
        return None
    return reduction(
        a,
        _count_and_sum,
        mean_agg,
        axis=axis,
        keepdims=keepdims,
        dtype=a.dtype,
        concatenate=False,
        combine=mean_combine,
        name="nanmean",
    )


def _count_and_sum(
    block: NDArray[Any],
    axis: tuple[int, ...],
    keepdims: bool,
    dtype: Any,
    computing_meta: bool = False,
) -> Any:
    """Works slab by slab, so that those with NaN are cleared of it in cache."""
    if computing_meta:
        return block
    block = np.asarray(block)
    kept = [dim for dim, length in enumerate(block.shape) if dim not in axis and length > 3]
    if not kept or not block.flags.c_contiguous:
        n, total = _plain(block, axis)
        return {"n": n, "total": total}
    shape = tuple(1 if dim in axis else length for dim, length in enumerate(block.shape))
    n = np.full(shape, math.prod(block.shape[dim] for dim in axis), dtype)
    total = np.empty(shape, dtype)
    # With two or more along the cut, each sum is taken in the same order as in the whole block.
    count = max(1, min(block.nbytes // _SLAB_BYTES, block.shape[kept[0]] // 2))
    had_nan = False
    for slab, counts, sums in zip(
        *(np.array_split(x, count, kept[0]) for x in (block, n, total)), strict=True
    ):
        if had_nan or np.isnan(np.add.reduce(slab, axis, out=sums, keepdims=True)).any():
            cleared = slab.copy()
            holes = np.isnan(cleared)
            np.copyto(cleared, 0, where=holes)
            np.add.reduce(cleared, axis, out=sums, keepdims=True)
            missing = _count(holes, axis)
            counts -= missing
            had_nan = bool(missing.any())
    return {"n": n, "total": total}


def _count(holes: NDArray[np.bool_], axis: tuple[int, ...]) -> NDArray[Any]:
    """Small integers are added many at a time."""
    dtype = np.min_scalar_type(math.prod(holes.shape[dim] for dim in axis))
    return np.add.reduce(holes.view(np.uint8), axis, dtype, keepdims=True)


def _plain(block: NDArray[Any], axis: tuple[int, ...]) -> tuple[Any, Any]:
    n = np.sum(~np.isnan(block), axis, block.dtype, keepdims=True)
    return n, np.nansum(block, axis, keepdims=True)
