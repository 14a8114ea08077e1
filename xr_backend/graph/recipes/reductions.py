"""Reductions and weighted sums: folds where they can be, and Dask's own where not."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from functools import partial
from string import ascii_letters
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import Array
from numpy.lib.array_utils import normalize_axis_tuple

from xr_backend.compat.dask_arrays import einsum_terms, meta_of
from xr_backend.graph.recipes import folds
from xr_backend.graph.recipes.base import heft_of, with_recipe
from xr_backend.graph.recipes.elementwise import are_operands, as_operand, can_remember, kind_of
from xr_backend.graph.recipes.selected import by_dask
from xr_backend.graph.recipes.steps import Mapped
from xr_backend.indexing.selection import Index, Selection
from xr_backend.memory.cuda import is_on_device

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
    heft = None
    if axes and (how := _as_fold(name, a, axes, options)):
        result, heft = folds.folded(how, axes)
        if keepdims:
            result = result[tuple(slice(None) if n in kept else None for n in range(a.ndim))]
    else:
        result = getattr(da, name)(a, axis=axis, keepdims=keepdims, **options)
    if not axes or not can_remember(result, [a]):
        return result

    def again(array: Array) -> Any:
        last = tuple(range(array.ndim - len(axes), array.ndim))
        return reduce(name, array, last[0] if len(last) == 1 else last if kept else None, **options)

    places = dict(zip(kept, kept if keepdims else range(len(kept)), strict=True))
    places |= zip(axes, range(-len(axes), 0), strict=True)
    recipe = Mapped(again, [a], [[places[n] for n in range(a.ndim)]])
    recipe.heft = heft or recipe.heft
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
    result = np.dtype(dtype or getattr(np, stem)(np.ones(1, a.dtype)).dtype)
    depth = math.prod(a.shape[axis] for axis in axes)
    how = folds.as_fold(name, a, result, depth, ddof)
    # Totals of a few values each are slower than NumPy, where that too takes one pass.
    one_pass = how and how.values is a and name in ("sum", "mean", "min", "max")
    return None if one_pass and depth < folds.DEEP else how


def einsum(*given: Any, **options: Any) -> Any:
    if not isinstance(given[0], str) or not are_operands(given[1:]) or "out" in options:
        return None
    operands = [as_operand(each, kind_of(given)) for each in given[1:]]
    result = da.einsum(given[0], *operands, **options)
    if not all(isinstance(each, Array) for each in operands):
        return result
    return _contracted(result, operands, *einsum_terms(given[0], operands), options)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """What opt_einsum, and so xarray's `dot`, often calls."""
    if not are_operands([a, b]) or not (np.ndim(a) and np.ndim(b)):
        return None
    a, b = operands = [as_operand(each, kind_of([a, b])) for each in (a, b)]
    result = da.tensordot(a, b, axes)
    own, theirs = axes if np.iterable(axes) else (range(a.ndim - axes, a.ndim), range(axes))
    first, second = list(ascii_letters[: a.ndim]), list(ascii_letters[-b.ndim :])
    for here, there in zip(np.atleast_1d(own), np.atleast_1d(theirs), strict=True):
        second[there] = first[here]
    output = [label for label in first + second if (label in first) != (label in second)]
    return _contracted(result, operands, [first, second], output, {})


def _contracted(
    result: Array,
    operands: Sequence[Array],
    inputs: Sequence[Sequence[str]],
    output: Sequence[str],
    options: dict[str, Any],
) -> Array:
    """Dask's `result`, or the same as a fold, with its recipe."""
    if any(len(set(each)) < len(each) for each in inputs) or not can_remember(result, operands):
        return result
    summed = sorted({label for each in inputs for label in each} - set(output))
    places = {label: n for n, label in enumerate([*summed, *output], -len(summed))}

    def again(*arrays: Array) -> Any:
        reduced = ascii_letters[: len(summed)]
        return einsum(",".join([f"...{reduced}"] * len(arrays)) + "->...", *arrays, **options)

    recipe = Mapped(again, operands, [[places[label] for label in each] for each in inputs])
    if len(operands) == 2 and summed and options.keys() <= {"optimize"}:
        for n in sorted(range(2), key=lambda n: -heft_of(operands[n])):
            weigh = partial(_weighted, result, output, operands[n], inputs[n])
            if found := weigh(operands[1 - n], inputs[1 - n]):
                result, recipe.heft = found
                break
    return with_recipe(result, recipe, kind_of(operands))


def _weighted(
    result: Array,
    output: Sequence[str],
    values: Array,
    labels: Sequence[str],
    weights: Array,
    its_labels: Sequence[str],
) -> tuple[Array, int] | None:
    """The result as a fold, and its heft, if the weights broadcast to the values."""
    sizes = dict(zip(labels, values.shape, strict=True))
    own = dict(zip(its_labels, weights.shape, strict=True))
    if any(length != 1 and length != sizes.get(label) for label, length in own.items()):
        return None
    if own.keys() - sizes.keys() or result.dtype.kind != "f" or not folds.can_fold(weights):
        return None
    if is_on_device(meta_of(weights)) and not is_on_device(meta_of(values)):
        return None
    if (how := folds.as_fold("sum", values, result.dtype, 1)) is None:
        return None
    indexes = (Index.at(0) if n == 1 else Index((labels.index(k),), range(n)) for k, n in own.items())
    arranging = Selection(tuple(own.get(label, 1) for label in labels), tuple(indexes))
    axes = tuple(axis for axis, label in enumerate(labels) if label not in output)
    sums, heft = folds.folded(how, axes, (weights, arranging))
    kept = [label for label in labels if label in output]
    order = Selection.transposing(sums.shape, [*map(kept.index, output)])
    return by_dask(sums, order, result.chunks), heft
