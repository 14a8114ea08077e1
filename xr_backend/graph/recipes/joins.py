"""Arrays laid end to end: one view, if they all are views, and else Dask's with a recipe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dask.array as da
from dask.array.core import Array, unify_chunks
from numpy.lib.array_utils import normalize_axis_index

from xr_backend.graph.recipes.base import recipe_of, with_recipe
from xr_backend.graph.recipes.elementwise import are_operands, as_operand, can_remember, kind_of
from xr_backend.graph.recipes.steps import Concatenated
from xr_backend.graph.recipes.stored import Stored, layer_of, view_array
from xr_backend.graph.views import Joined

_MOST_NESTED = 12  # joins within joins. All that walks a view recurses, and so does pickle.


def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Array | None:
    if axis is None or not isinstance(arrays, list | tuple):
        return None
    joined = _as_view(arrays, axis)
    return _by_dask(arrays, axis, stacked=False) if joined is None else joined


def stack(arrays: Sequence[Any], axis: int = 0) -> Array | None:
    if not isinstance(arrays, list | tuple):
        return None
    joined = None
    if all(layer_of(array) is not None for array in arrays):
        axis = normalize_axis_index(axis, arrays[0].ndim + 1)
        joined = _as_view([array[(slice(None),) * axis + (None,)] for array in arrays], axis)
    return _by_dask(arrays, axis, stacked=True) if joined is None else joined


def _by_dask(arrays: Sequence[Any], axis: int, *, stacked: bool) -> Array | None:
    if not are_operands(arrays):
        return None
    operands = [as_operand(array, kind_of(arrays)) for array in arrays]
    result = (da.stack if stacked else da.concatenate)(operands, axis)
    if not all(isinstance(each, Array) for each in operands) or recipe_of(result):
        return result
    if not can_remember(result, [each for each in operands if each.size != 0]):
        return result
    recipe = Concatenated(operands, axis % result.ndim, result.dtype, stacked=stacked)
    return with_recipe(result, recipe, kind_of(arrays))


def _as_view(arrays: Sequence[Any], axis: int) -> Array | None:
    recipes = [each for each in map(recipe_of, arrays) if isinstance(each, Stored)]
    if len(recipes) < len(arrays):
        return None
    axis = normalize_axis_index(axis, arrays[0].ndim)
    kinds = {(a.dtype, a.ndim, a.shape[:axis], a.shape[axis + 1 :]) for a in arrays}
    prototype, annotations = recipes[0].source.prototype, recipes[0].layer.annotations
    alike = (
        r.source.prototype == prototype and r.layer.annotations == annotations for r in recipes
    )
    if len(kinds) > 1 or not all(alike):
        return None
    arrays = [array for array in arrays if array.size]
    if len(arrays) < 2:
        return arrays[0] if arrays else None
    labelled = (
        (array, [-1 - n if dim == axis else dim for dim in range(array.ndim)])
        for n, array in enumerate(arrays)
    )
    _, arrays = unify_chunks(*(item for pair in labelled for item in pair), warn=False)
    along = tuple(size for array in arrays for size in array.chunks[axis])
    chunks = (*arrays[0].chunks[:axis], along, *arrays[0].chunks[axis + 1 :])
    view = Joined.of([array.dask.layers[array.name].view for array in arrays], axis)
    late = any(each.layer.late for each in recipes)
    fits = view.depth <= _MOST_NESTED
    return view_array(type(arrays[0]), view, chunks, annotations, late=late) if fits else None
