"""What a subclass of Dask's array needs to know of it, and Dask does not make public."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dask.array.core import Array
from dask.array.reductions import mean_agg, mean_combine, reduction
from dask.array.slicing import new_blockdim, normalize_slice
from dask.utils import IndexCallable


def meta_of(array: Any) -> Any:
    """An empty block, of the type that Dask takes the array's blocks to have.

    This can go when the attribute is public. `meta_from_array` makes a new block, which on a GPU
    takes a device. https://github.com/dask/dask/blob/main/dask/array/core.py
    """
    return array._meta


def indexer(function: Callable[[Any], Any]) -> Any:
    """What `Array.vindex` is: an object that hands the key in its brackets to `function`.

    This can go when Dask documents the class. https://github.com/dask/dask/blob/main/dask/utils.py
    """
    return IndexCallable(function)


def sliced_sizes(sizes: tuple[int, ...], key: slice) -> tuple[int, ...]:
    """The blocks' sizes along an axis after Dask has sliced it.

    This can go when Dask slices an array without making a task for each block.
    https://github.com/dask/dask/blob/main/dask/array/slicing.py
    """
    length = sum(sizes)
    return tuple(new_blockdim(length, sizes, normalize_slice(key, length)))


def mean_by(
    count_and_sum: Callable[..., Any], array: Array, axis: Any, keepdims: bool, name: str
) -> Array:
    """Dask's mean, with another first step, which gives `{"n": counts, "total": sums}` of a block.

    This can go when the later steps of Dask's means are public.
    https://github.com/dask/dask/blob/main/dask/array/reductions.py
    """
    return reduction(
        array,
        count_and_sum,
        mean_agg,
        axis=axis,
        keepdims=keepdims,
        dtype=array.dtype,
        concatenate=False,
        combine=_combine,
        name=name,
    )


def _combine(pairs: Any, computing_meta: bool = False, **keywords: Any) -> Any:
    """Counts that came as small integers go on as floats, to be rounded as Dask's are."""
    pair = mean_combine(pairs, computing_meta=computing_meta, **keywords)
    if not computing_meta:
        pair["n"] = pair["n"].astype(pair["total"].dtype, copy=False)
    return pair
