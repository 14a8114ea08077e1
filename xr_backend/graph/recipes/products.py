"""Sums of products, which xarray's `dot` and `weighted` are: folds where they can be."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_letters
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.array.core import Array

from xr_backend.compat.dask_arrays import einsum_terms, meta_of
from xr_backend.graph.recipes import folds
from xr_backend.graph.recipes.base import heft_of, with_recipe
from xr_backend.graph.recipes.elementwise import are_operands, as_operand, can_remember, kind_of
from xr_backend.graph.recipes.selected import by_dask
from xr_backend.graph.recipes.steps import Mapped
from xr_backend.indexing.selection import Index, Selection
from xr_backend.memory.cuda import is_on_device


class _Factor(NamedTuple):
    array: Array
    labels: Sequence[str]  # of its axes

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.array.shape, strict=True))


def einsum(*given: Any, **options: Any) -> Any:
    if (
        not isinstance(given[0], str)
        or not are_operands(given[1:])
        or options.keys() - {"optimize"}
    ):
        return None
    arrays = [as_operand(each, kind_of(given)) for each in given[1:]]
    if not all(isinstance(each, Array) for each in arrays):
        return None
    inputs, output = einsum_terms(given[0], arrays)
    plainly = partial(da.einsum, given[0], *arrays, **options)
    return _contracted([*map(_Factor, arrays, inputs)], output, plainly)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """What opt_einsum, and so xarray's `dot`, often calls."""
    if not are_operands([a, b]) or not (np.ndim(a) and np.ndim(b)):
        return None
    a, b = (as_operand(each, kind_of([a, b])) for each in (a, b))
    own, theirs = axes if np.iterable(axes) else (range(a.ndim - axes, a.ndim), range(axes))
    first, second = list(ascii_letters[: a.ndim]), list(ascii_letters[-b.ndim :])
    for here, there in zip(np.atleast_1d(own), np.atleast_1d(theirs), strict=False):
        if a.shape[here] != b.shape[there]:
            return None
        second[there] = first[here]
    output = [label for label in first + second if (label in first) != (label in second)]
    factors = [_Factor(a, first), _Factor(b, second)]
    return _contracted(factors, output, partial(da.tensordot, a, b, axes))


def _contracted(
    factors: list[_Factor], output: Sequence[str], plainly: Callable[[], Array]
) -> Array:
    """With a recipe, unless it takes a diagonal."""
    arrays, inputs = [each.array for each in factors], [each.labels for each in factors]
    if any(len(set(each)) != len(each) for each in (*inputs, output)) or any(
        len(labels) != array.ndim or not array.size > 0 for array, labels in factors
    ):
        return plainly()
    summed = sorted({label for each in inputs for label in each} - set(output))
    found = None
    if len(factors) == 2 and summed:
        first, second = sorted(factors, key=lambda each: -heft_of(each.array))
        found = _weighted(first, second, output) or _weighted(second, first, output)
    result, heft = found or (plainly(), 0)
    if not can_remember(result, arrays):
        return result

    def again(*parts: Array) -> Any:
        each = f"...{ascii_letters[: len(summed)]}"
        return einsum(",".join([each] * len(parts)) + "->...", *parts)

    places = {label: n for n, label in enumerate([*summed, *output], -len(summed))}
    recipe = Mapped(again, arrays, [[places[label] for label in each] for each in inputs])
    recipe.least_heft = heft
    return with_recipe(result, recipe, kind_of(arrays))


def _weighted(values: _Factor, weights: _Factor, output: Sequence[str]) -> tuple[Array, int] | None:
    """The result and its heft, if the weights broadcast to the values and change no block of it."""
    sizes, own = values.sizes, weights.sizes
    chunks = dict(zip(values.labels, values.array.chunks, strict=True))
    for label, blocks in zip(weights.labels, weights.array.chunks, strict=True):
        if label not in sizes or own[label] not in (1, sizes[label]):
            return None
        if label in output and len(blocks) > 1 and blocks != chunks[label]:
            return None
    dtype = np.result_type(values.array.dtype, weights.array.dtype)
    if dtype.kind != "f" or not folds.can_fold(weights.array):
        return None
    if is_on_device(meta_of(weights.array)) and not is_on_device(meta_of(values.array)):
        return None
    if (how := folds.as_fold("sum", values.array, dtype, 1)) is None:
        return None
    depth = math.prod(length for label, length in sizes.items() if label not in output)
    if how.values is values.array and depth < folds.DEEP:  # the totals would be the larger part
        return None
    dims = {label: dim for dim, label in enumerate(values.labels)}
    indexes = (Index.at(0) if n == 1 else Index((dims[k],), range(n)) for k, n in own.items())
    arranging = Selection(tuple(own.get(label, 1) for label in dims), tuple(indexes))
    axes = tuple(dim for label, dim in dims.items() if label not in output)
    sums, heft = folds.folded(how, axes, (weights.array, arranging))
    kept = [label for label in dims if label in output]
    order = Selection.transposing(sums.shape, [*map(kept.index, output)])
    return by_dask(sums, order, tuple(map(chunks.get, output))), heft
