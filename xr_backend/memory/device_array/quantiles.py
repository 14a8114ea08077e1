"""Quantiles and medians by one sort, with NumPy's treatment of NaN. CuPy has no `nanquantile`."""

from __future__ import annotations

import math
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from xr_backend.memory.cuda import download
from xr_backend.memory.device_array.operands import shared

# Where each method looks, given the place between two sorted values at which the quantile falls.
_METHODS = {
    "linear": lambda place: place,
    "lower": cupy.floor,
    "higher": cupy.ceil,
    "nearest": cupy.rint,
    "midpoint": lambda place: (cupy.floor(place) + cupy.ceil(place)) / 2,
}


def quantile(
    function: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """As `function`, which is NumPy's `quantile` or `percentile`, or the `nan` form of either."""
    q = download(q) if isinstance(q, cupy.ndarray) else q
    dtype = function(np.zeros(1, a.dtype), q, method=method).dtype  # and NumPy checks `q`
    if method not in _METHODS:
        raise NotImplementedError(f"CuPy lacks method={method!r}")
    shares = np.asarray(q, float) / (100 if "percentile" in function.__name__ else 1)
    ordered, last = _sorted(a, axis, function)
    place = _METHODS[method](last * shared(shares.reshape(-1)))
    below, above = (_pick(ordered, rounded(place)) for rounded in (cupy.floor, cupy.ceil))
    if method in ("linear", "midpoint"):
        part, step = place % 1, above.astype(float) - below
        below = cupy.where(part < 0.5, below + step * part, above - step * (1 - part))
    result = cupy.moveaxis(below.astype(dtype, copy=False), -1, 0)
    return result.reshape(shares.shape + _reduced_shape(a, axis, keepdims))


def median(function: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """As `function`, which is NumPy's `median` or `nanmedian`."""
    ordered, last = _sorted(a, axis, function)
    middle = _pick(ordered, cupy.concatenate([last // 2, (last + 1) // 2], -1))
    return middle.mean(-1).reshape(_reduced_shape(a, axis, keepdims))


def _sorted(a: Any, axis: Any, function: Any) -> tuple[Any, Any]:
    """Sorted rows along `axis`, and the last place that counts in each. A row may be all NaN."""
    axes = _axes(a, axis)
    length = math.prod(a.shape[each] for each in axes)
    if not length or a.dtype.kind not in "iuf":
        raise NotImplementedError(f"CuPy lacks it for {length} values of {a.dtype}")
    rows = cupy.moveaxis(a, axes, range(-len(axes), 0)).copy().reshape(-1, length)
    if not rows.size:
        return rows, cupy.empty((0, 1), int)
    rows.sort()  # NaN comes last
    gaps = cupy.isnan(rows).sum(-1, keepdims=True)
    if a.dtype.kind == "f" and not function.__name__.startswith("nan"):
        cupy.copyto(rows, np.nan, where=gaps > 0)
    return rows, cupy.maximum(length - 1 - gaps, 0)


def _pick(rows: Any, places: Any) -> Any:
    return cupy.take_along_axis(rows, places.astype(int, copy=False), -1)


def _axes(a: Any, axis: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)


def _reduced_shape(a: Any, axis: Any, keepdims: bool) -> tuple[int, ...]:
    axes = _axes(a, axis)
    return tuple(
        1 if n in axes else size for n, size in enumerate(a.shape) if keepdims or n not in axes
    )
