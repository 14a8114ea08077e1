"""Reductions: folds where they can be, and Dask's own where not."""

from __future__ import annotations

import math
import numbers
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import Array
from numpy.lib.array_utils import normalize_axis_tuple

from xr_backend.graph.linked import on_tops
from xr_backend.graph.recipes import folds
from xr_backend.graph.recipes.base import with_recipe
from xr_backend.graph.recipes.elementwise import can_remember
from xr_backend.graph.recipes.steps import Mapped

_STEMS = ["sum", "mean", "min", "max", "var", "std", "prod", "median", "argmin", "argmax"]
NAMES = [*_STEMS, *(f"nan{stem}" for stem in _STEMS), "any", "all"]


def reduce(name: str, a: Any, axis: Any = None, *, keepdims: Any = False, **options: Any) -> Any:
    """Dask's function of this name. None to leave the call to Dask, if only to raise its error."""
    if not isinstance(a, Array) or options.keys() - {"dtype", "ddof"} or not a.size > 0:
        return None
    try:
        axes = tuple(sorted(normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)))
    except (TypeError, ValueError):
        return None
    kept = [n for n in range(a.ndim) if n not in axes]
    heft = 0
    if axes and (how := _as_fold(name, a, axes, options)):
        result, heft = folds.folded(how, axes)
        if keepdims:
            result = result[tuple(slice(None) if n in kept else None for n in range(a.ndim))]
    else:
        result = on_tops(partial(getattr(da, name), axis=axis, keepdims=keepdims, **options), [a])
    if not axes or not can_remember(result, [a]):
        return result

    def again(array: Array) -> Any:
        last = tuple(range(array.ndim - len(axes), array.ndim))
        return reduce(name, array, last[0] if len(last) == 1 else last, **options)

    places = dict(zip(kept, kept if keepdims else range(len(kept)), strict=True))
    places |= zip(axes, range(-len(axes), 0), strict=True)
    recipe = Mapped(again, [a], [[places[n] for n in range(a.ndim)]])
    recipe.least_heft = heft
    return with_recipe(result, recipe, type(a))


def _as_fold(name: str, a: Array, axes: tuple[int, ...], options: dict[str, Any]) -> Any:
    stem, dtype, ddof = name.removeprefix("nan"), options.get("dtype"), options.get("ddof", 0)
    allowed = {"sum": 1, "mean": 1, "min": 0, "max": 0, "var": 2, "std": 2}.get(stem)
    if allowed is None or options.keys() - ["dtype", "ddof"][:allowed] or not folds.can_fold(a):
        return None
    if dtype is not None and not (np.dtype(dtype).kind == "f" and np.can_cast(a.dtype, dtype)):
        return None
    if not isinstance(ddof, numbers.Real):
        return None
    if extreme := folds.as_extreme(name, a):
        return extreme
    result = np.dtype(dtype or getattr(np, stem)(np.ones(1, a.dtype)).dtype)
    depth = math.prod(a.shape[axis] for axis in axes)
    how = folds.as_fold(name, a, result, depth, ddof)
    # Totals of a few values each are slower than NumPy, where that too takes one pass.
    one_pass = how and how.values is a and name in ("sum", "mean", "min", "max")
    return None if one_pass and depth < folds.DEEP else how
