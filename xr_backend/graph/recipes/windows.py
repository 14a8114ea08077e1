"""Steps that mix values along some axes: padding, windows and running totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import Array
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xr_backend.graph.recipes.base import with_recipe
from xr_backend.graph.recipes.elementwise import can_remember
from xr_backend.graph.recipes.steps import Along, Stretch

RUNNING = ["cumsum", "cumprod", "nancumsum", "nancumprod"]

Stretches = Sequence[range]


def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    """With one constant, as for `rolling` and `shift`. None to leave the call to Dask."""
    value = options.get("constant_values", 0)
    if mode != "constant" or not np.isscalar(value) or not isinstance(array, Array):
        return None
    result = da.pad(array, pad_width, mode, **options)
    if result is array or not can_remember(result, [array]):
        return result
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    axes = [axis for axis, pair in enumerate(widths) if any(pair)]
    inner = [range(widths[axis][0], widths[axis][0] + array.shape[axis]) for axis in axes]

    def cover(wanted: Stretches) -> Stretches:
        """Dask cannot pad nothing."""
        pairs = zip(wanted, inner, strict=True)
        return [range(min(a.start, b.stop - 1), max(a.stop, b.start + 1)) for a, b in pairs]

    def stretch(wanted: Stretches) -> Stretch:
        pairs = list(zip(wanted, inner, strict=True))
        ends = [(max(0, b.start - a.start), max(0, a.stop - b.stop)) for a, b in pairs]
        needed = [range(len(b))[max(0, a.start - b.start) : a.stop - b.start] for a, b in pairs]

        def make(part: Array, dims: tuple[int, ...]) -> Any:
            by_dim = dict(zip(dims, ends, strict=True))
            return pad(part, [by_dim.get(dim, (0, 0)) for dim in range(part.ndim)], **options)

        return Stretch(needed, make)

    return with_recipe(result, Along(array, axes, cover, stretch), type(array)) if axes else result


def sliding(
    own: Callable[..., Any], array: Array, window_shape: Any, axis: Any = None, **options: Any
) -> Any:
    """`own` is a `sliding_window_view`."""
    result = own(array, window_shape, axis=axis, **options)
    if axis is None or not can_remember(result, [array]):
        return result
    axes = normalize_axis_tuple(axis, array.ndim, allow_duplicate=True)
    if len(set(axes)) < len(axes):
        return result
    sizes = result.shape[array.ndim :]

    def cover(wanted: Stretches) -> Stretches:
        return [*wanted[: len(axes)], *map(range, sizes)]

    def stretch(wanted: Stretches) -> Stretch:
        needed = [range(a.start, a.stop + n - 1) for a, n in zip(wanted, sizes, strict=False)]
        return Stretch(needed, lambda part, dims: sliding(own, part, sizes, dims, **options))

    core = [*axes, *range(array.ndim, result.ndim)]
    return with_recipe(result, Along(array, core, cover, stretch), type(array))


def trailing(call: Callable[[Array, int], Any], array: Array, axis: int, window: int | None) -> Any:
    """`call(array, axis)`, of which each value comes from the `window`, or all, up to its own."""
    result = call(array, axis)
    if not can_remember(result, [array]) or result.shape != array.shape:
        return result
    axis, length = normalize_axis_index(axis, array.ndim), array.shape[axis]

    def cover(wanted: Stretches) -> Stretches:
        start = max(0, wanted[0].start - window + 1) if window else 0
        return [range(length)[start : max(wanted[0].stop, start + (window or 0))]]

    def stretch(wanted: Stretches) -> Stretch:
        return Stretch(wanted, lambda part, dims: trailing(call, part, dims[0], window))

    return with_recipe(result, Along(array, [axis], cover, stretch), type(array))


def running(name: str, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    if not isinstance(a, Array) or axis is None or not a.size > 0:
        return None
    return trailing(lambda x, n: getattr(da, name)(x, n, dtype), a, axis, None)
