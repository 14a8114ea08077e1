"""Dask's `nanmean`, which is what xarray's `mean` calls, without its copies of each block."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import numpy as np
from dask.array.core import Array
from numpy.typing import NDArray

from xr_backend.compat.dask_arrays import mean_by, meta_of
from xr_backend.runtime.scratch import Scratch, fresh

_SLAB_BYTES = 2**21
_HOLES, _CLEARED = Scratch(), Scratch()


def nanmean(a: Array, axis: Any, keepdims: bool) -> Array | None:
    """The same bits as Dask's. None for arrays that it would not speed up."""
    if type(meta_of(a)) is not np.ndarray or a.dtype.char not in "fd":
        return None
    return mean_by(_count_and_sum, a, axis, keepdims, "nanmean")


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
    each = math.prod(block.shape[dim] for dim in axis)
    exact = each <= 2 << np.finfo(block.dtype).nmant  # past that, Dask's count is rounded
    if not kept or not exact or not block.flags.c_contiguous:
        n, total = _plain(block, axis)
        return {"n": n, "total": total}
    shape = tuple(1 if dim in axis else length for dim, length in enumerate(block.shape))
    n = np.broadcast_to(np.array(each, np.uint8 if each < 256 else dtype), shape)
    total = fresh(shape, np.dtype(dtype))
    # With two or more along the cut, each sum is taken in the same order as in the whole block.
    length = block.shape[kept[0]]
    count = max(1, min(block.nbytes // _SLAB_BYTES, length // 2))
    for start, stop in pairwise(length * number // count for number in range(count + 1)):
        cut = (slice(None),) * kept[0] + (slice(start, stop),)
        if np.isnan(np.add.reduce(block[cut], axis, out=total[cut], keepdims=True)).any():
            n = n if n.flags.writeable else n.copy()
            n[cut] = each - _sum_again(block[cut], axis, total[cut], each)
    return {"n": n, "total": total}


def _sum_again(
    slab: NDArray[Any], axis: tuple[int, ...], sums: NDArray[Any], each: int
) -> NDArray[Any]:
    """Take NaN out of the sums, which are of `each` values, and say how many each one had."""
    holes = np.isnan(slab, out=_HOLES.array(slab.shape, bool))
    missing = _count(holes, axis)
    empty = missing == each
    if np.count_nonzero(missing) == np.count_nonzero(empty):  # as under a land or sea mask
        np.copyto(sums, 0, where=empty)
    else:
        np.copyto(cleared := _CLEARED.array(slab.shape, slab.dtype), slab)
        np.copyto(cleared, 0, where=holes)
        np.add.reduce(cleared, axis, out=sums, keepdims=True)
    return missing


def _count(holes: NDArray[np.bool_], axis: tuple[int, ...]) -> NDArray[Any]:
    """Small integers are added many at a time."""
    dtype = np.min_scalar_type(math.prod(holes.shape[dim] for dim in axis))
    return np.add.reduce(holes.view(np.uint8), axis, dtype, keepdims=True)


def _plain(block: NDArray[Any], axis: tuple[int, ...]) -> tuple[Any, Any]:
    n = np.sum(~np.isnan(block), axis, block.dtype, keepdims=True)
    return n, np.nansum(block, axis, keepdims=True)
