"""From the keys that NumPy, Dask and xarray take to selections."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from xr_backend.indexing.positions import compact
from xr_backend.indexing.selection import Index, Selection


def outer_selection(shape: Sequence[int], key: Any) -> Selection:
    """Each list in `key` indexes its own axis, as in `np.ix_`."""
    result: list[int] = []
    indexes = []
    for item in resolve_key(shape, key):
        if isinstance(item, int):
            indexes.append(Index.at(item))
            continue
        if isinstance(item, np.ndarray) and item.ndim != 1:
            raise IndexError(f"An outer index must have one dimension, not {item.ndim}.")
        if item is not None and item is not ...:
            indexes.append(
                Index((len(result),), item if isinstance(item, range) else compact(item))
            )
        if item is not ...:
            result.append(1 if item is None else len(item))
    return Selection(tuple(result), tuple(indexes))


def numpy_selection(shape: Sequence[int], key: Any, *, points_first: bool = False) -> Selection:
    """`array[key]` by NumPy's rules. With `points_first`, by those of `vindex`."""
    items = resolve_key(shape, key)
    arrays = [item for item in items if isinstance(item, np.ndarray)]
    if not arrays:
        return outer_selection(shape, key)
    try:
        points = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        shapes = " ".join(str(array.shape) for array in arrays)
        raise IndexError(f"Index arrays of shapes {shapes} cannot be broadcast together.") from None
    advanced = [n for n, item in enumerate(items) if isinstance(item, int | np.ndarray)]
    adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    first = 0
    if adjacent and not points_first:
        first = sum(item is not ... for item in items[: advanced[0]])

    lengths: list[int] = []  # of the dims that are not the points'
    indexes = []
    for item in items:
        if isinstance(item, int):
            indexes.append(Index.at(item))
        elif isinstance(item, np.ndarray):
            stop = first + len(points)
            indexes.append(Index.of(range(stop - item.ndim, stop), item))
        elif item is None:
            lengths.append(1)
        elif item is not ...:
            dim = len(lengths) + (len(points) if len(lengths) >= first else 0)
            indexes.append(Index((dim,), item))
            lengths.append(len(item))
    return Selection((*lengths[:first], *points, *lengths[first:]), tuple(indexes))


def resolve_key(shape: Sequence[int], key: Any) -> list[Any]:
    """The key, in bounds: an int, range or array for each axis, amid any None and `...`."""
    given = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    if sum(item is ... for item in given) > 1:
        raise IndexError("An index can have only one ellipsis ('...').")
    used = sum(
        item.ndim if _is_mask(item) else item is not None and item is not ... for item in given
    )
    if used > len(shape):
        raise IndexError(f"Too many indices: the array has {len(shape)} dimensions, not {used}.")
    if not any(item is ... for item in given):
        given.append(...)

    items: list[Any] = []
    axis = 0
    for item in given:
        if item is None:
            items.append(None)
            continue
        if item is ...:
            found = [range(length) for length in shape[axis : axis + len(shape) - used]]
            items.append(...)  # even an empty one keeps two index arrays apart
        elif _is_mask(item):
            if item.shape != (covered := tuple(shape[axis : axis + item.ndim])):
                raise IndexError(f"A mask of shape {item.shape} cannot index axes of {covered}.")
            found = list(item.nonzero())
        else:
            found = [_in_bounds(item, axis, shape[axis])]
        items += found
        axis += len(found)
    return items


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == bool


def _item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice) or type(item) is int:
        return item
    array = np.asarray(item)
    if not array.size and not isinstance(item, np.ndarray):
        array = array.astype(np.intp)
    if array.dtype.kind not in ("iub" if array.ndim else "iu"):
        raise IndexError(
            f"An index must be an integer, a slice, '...', None, or an array of integers or "
            f"booleans, not {item!r}."
        )
    return array if array.ndim else operator.index(array)


def _in_bounds(item: Any, axis: int, length: int) -> Any:
    if isinstance(item, slice):
        positions = range(length)[item]
        return positions if len(positions) > 1 else compact(np.array(positions, np.intp))
    extremes = (item,) if isinstance(item, int) else (item.min(), item.max()) if item.size else ()
    for position in map(int, extremes):
        if not -length <= position < length:
            raise IndexError(f"Index {position} is out of bounds for axis {axis} of size {length}.")
    return (item if isinstance(item, int) else item.astype(np.intp)) % max(length, 1)
