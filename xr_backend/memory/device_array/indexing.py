"""Indexing by arrays. Those on the host are checked as NumPy checks them: CuPy would wrap round."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xr_backend.memory.device_array.calls import leaves
from xr_backend.memory.device_array.operands import shared


def is_basic(key: Any) -> bool:
    """Whether this index gives a view."""
    items = key if type(key) is tuple else (key,)
    return all(item is None or item is ... or type(item) in (int, slice) for item in items)


def getitem(array: Any, key: Any) -> Any:
    return array[device_key(key, array.shape)]


def setitem(array: Any, key: Any, values: Any) -> None:
    array[device_key(key, array.shape)] = values if is_basic(key) else apart(values, array)


def apart(values: Any, target: Any) -> Any:
    """`values`, copied if a scatter into `target` could overwrite some before they are read."""
    overlaps = isinstance(values, cupy.ndarray) and cupy.may_share_memory(values, target)
    return values.copy() if overlaps else values


def take(a: Any, indices: Any, axis: int | None = None, out: Any = None) -> Any:
    a, axis = _along(a, axis)
    return a.take(positions(indices, a.shape, axis), axis, out)


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr, axis = _along(arr, axis)
    return cupy.take_along_axis(arr, positions(indices, arr.shape, axis), axis)


def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    if mode == "raise":
        ind, mode = positions(ind, (a.size,), 0), "wrap"
    elif not isinstance(ind := _as_array(ind), cupy.ndarray):
        ind = shared(ind)
    a.put(ind, apart(v, a), mode)


def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    axis = normalize_axis_index(axis, arr.ndim)
    key: list[Any] = list(np.indices(arr.shape, sparse=True))
    key[axis] = indices
    setitem(arr, tuple(key), values)


def positions(indices: Any, shape: tuple[int, ...], axis: int) -> Any:
    """Integer indices for that axis, on the device."""
    indices = _as_array(indices)
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices are of type {indices.dtype}")
    if isinstance(indices, cupy.ndarray):
        return indices
    length = shape[axis]
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not -length <= int(index) < length:
            raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return shared(indices.astype(np.intp, copy=False))


def device_key(key: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    items = [
        _as_array(item) if isinstance(item, list | tuple | range) or np.ndim(item) else item
        for item in (key if isinstance(key, tuple) else (key,))
    ]
    if (spare := len(shape) - sum(map(_axes_taken, items))) < 0:
        raise IndexError(f"too many indices for an array of {len(shape)} dimensions")
    result, axis = [], 0
    for item in items:
        taken = spare if item is ... else _axes_taken(item)
        if not isinstance(item, np.ndarray):
            result.append(item)
        elif not item.ndim:
            result.append(item.item())
        elif item.dtype != bool:
            result.append(positions(item, shape, axis))
        elif item.shape == shape[axis : axis + taken]:
            result.extend(map(shared, item.nonzero()))  # so that none waits for the device to count
        else:
            raise IndexError(f"a mask of shape {item.shape} does not fit {shape} at axis {axis}")
        axis += taken
    return tuple(result)


def _as_array(indices: Any) -> Any:
    if isinstance(next(leaves(indices), None), cupy.ndarray):
        return cupy.asarray(indices)
    array = np.asarray(indices)
    return array if array.size or array is indices else array.astype(np.intp)


def _axes_taken(item: Any) -> int:
    if item is None or item is ... or isinstance(item, bool):
        return 0
    return item.ndim if getattr(item, "dtype", None) == np.dtype(bool) else 1


def _along(array: Any, axis: int | None) -> tuple[Any, int]:
    return (array.ravel(), 0) if axis is None else (array, normalize_axis_index(axis, array.ndim))
