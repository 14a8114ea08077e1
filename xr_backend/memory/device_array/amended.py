"""Functions for which CuPy's arguments, errors or treatment of NaN are not NumPy's."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from xr_backend.memory.device_array.calls import Invalid, leaves
from xr_backend.memory.device_array.operands import shared


def angle(z: Any, deg: bool = False) -> Any:
    radians = cupy.arctan2(z.imag, z.real)
    return cupy.rad2deg(radians) if deg else radians


def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, min: Any = None, max: Any = None
) -> Any:
    """A bound that is NaN gives NaN."""
    low, high = a_min if min is None else min, a_max if max is None else max
    if low is None:
        return a.clip(None, None, out) if high is None else cupy.minimum(a, high, out)
    return (
        cupy.maximum(a, low, out) if high is None else cupy.minimum(cupy.maximum(a, low), high, out)
    )


def arg(find: Any, a: Any, axis: Any = None, out: Any = None, *more: Any, **options: Any) -> Any:
    """`find` is CuPy's method `argmax` or `argmin`, which may miss the first of several NaNs."""
    places = find(a, axis, out, *more, **options)
    if a.dtype.kind == "f":
        gaps, keepdims = cupy.isnan(a), places.ndim == a.ndim
        first = gaps.argmax(axis, keepdims=keepdims)
        cupy.copyto(places, first, "unsafe", gaps.any(axis, keepdims=keepdims))
    return places


def nanspread(spread: Any, a: Any, axis: Any = None, *more: Any, **options: Any) -> Any:
    """`spread` is CuPy's `nanvar` or `nanstd`, which is infinite where `ddof` leaves no freedom."""
    result = spread(a, axis, *more, **options)
    if options.get("ddof", 0) > 1 and a.dtype.kind == "f":
        counts = (a == a).sum(axis).reshape(result.shape)
        cupy.copyto(result, np.nan, where=counts <= options["ddof"])
    return result


def nanarg(find: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """`find` is CuPy's `nanargmax` or `nanargmin`, which gives a place even where all is NaN."""
    if a.dtype.kind == "f" and a.size and cupy.isnan(a).all(axis).any():
        raise Invalid("All-NaN slice encountered")
    return find(a, axis, keepdims=keepdims)


def astype(
    a: Any, dtype: Any, order: str = "K", casting: Any = None, subok: Any = None, copy: bool = True
) -> Any:
    if not np.can_cast(a.dtype, dtype, casting or "unsafe"):
        raise TypeError(f"the cast is not {casting}")
    return a.astype(dtype, order, copy=copy)


def broadcast_arrays(*arrays: Any) -> Any:
    return tuple(
        cupy.broadcast_arrays(*(shared(np.array(x)) if np.isscalar(x) else x for x in arrays))
    )


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    """CuPy would count NaN in a bin."""
    if a.dtype.kind == "f" and (range is not None or not np.isscalar(bins)):
        known = ~cupy.isnan(a)
        a, weights = a[known], None if weights is None else weights[known]
    return cupy.histogram(a, bins, range, density=bool(density), weights=weights)


def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    return cupy.unravel_index(indices, shape, order)


def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    """CuPy would upload the constant for each block, and then wait to read it back."""
    value = options.get("constant_values", 0)
    if mode != "constant" or options.keys() - {"constant_values"} or len({*leaves(value)}) > 1:
        return cupy.pad(array, pad_width, mode, **options)
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if (widths < 0).any():
        raise ValueError("a width is negative")
    padded = cupy.empty((array.shape + widths.sum(1)).tolist(), array.dtype)
    padded.fill(np.array(next(leaves(value)), array.dtype)[()])
    padded[(*map(slice, widths[:, 0], widths[:, 0] + array.shape),)] = array
    return padded
