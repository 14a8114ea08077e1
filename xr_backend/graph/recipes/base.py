"""What every recipe has, and the arrays that carry one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import dask
from dask.array.core import Array

from xr_backend.compat.dask_arrays import mark_layer, recast
from xr_backend.graph.linked import last_layer
from xr_backend.indexing.selection import Selection

DEEPEST = 100  # steps. Each holds a graph, and all that walks them recurses.

Wanted: TypeAlias = tuple[tuple[int, ...] | None, ...]
"""The sizes of blocks along each dim, or None where any will do."""


class Need(NamedTuple):
    """What is needed of an operand."""

    array: Array
    selection: Selection
    chunks: Wanted


Join: TypeAlias = Callable[..., Array]


class Recipe:
    """One step. It holds copies of its operands, which a later write to those leaves alone."""

    core: tuple[int, ...] = ()
    """The result's axes along which it can only make a stretch."""

    def __init__(self, operands: Iterable[Array] = ()) -> None:
        self.operands = tuple(recast(each, type(each)) for each in operands)
        recipes = [*map(recipe_of, self.operands)]
        self.depth: int = 1 + max((each.depth for each in recipes if each), default=0)
        self.annotations = dask.get_annotations()
        self.known: bool = all(each and each.known for each in recipes)
        """Whether only our own steps lie under it, so that its blocks are plain NumPy or CuPy."""
        self.least_heft = 0
        self._hefts: dict[int | None, int] = {}

    def heft(self, axis: int | None) -> int:
        """The bytes of the largest block or read that would grow with its blocks along this axis,
        or along any."""
        if axis not in self._hefts:
            under = (heft_of(*pair) for pair in self._following(axis))
            self._hefts[axis] = max(self.least_heft, *under, 0)
        return self._hefts[axis]

    def _following(self, axis: int | None) -> Iterable[tuple[Array, int | None]]:
        """The operands that vary along the axis, each with its own axis, if that is known."""
        return [(operand, None) for operand in self.operands]

    def cover(self, stretches: Sequence[range]) -> Sequence[range]:
        """What it would make along the `core` axes, where these stretches are wanted."""
        return stretches

    def needs(self, selection: Selection, chunks: Wanted) -> tuple[list[Need], Join]:
        """What a selection of the result needs, and a function that makes it of those.

        The selection is the first of `indexing.factors.factored`; with no `core`, in any order.
        """
        raise NotImplementedError


class Constant(Recipe):
    """Values that were in memory."""


class RecipeArray(Array):
    """A Dask array that may have a recipe."""


def recipe_of(array: Any) -> Recipe | None:
    """None also if the array has been written to since, which gives it another name."""
    if isinstance(array, RecipeArray) and (found := vars(array).get("recipe")):
        name, chunks, recipe = found
        return recipe if name == array.name and chunks is array.chunks else None
    return None


def with_recipe(array: Array, recipe: Recipe, kind: type) -> Array:
    """The same graph, as an array of this class. Past the deepest step, it has no recipe."""
    if recipe.depth > DEEPEST or math.isnan(array.size):
        return without_recipe(array, kind)
    mark_layer(last_layer(array), kind)
    array = recast(array, kind)
    vars(array)["recipe"] = array.name, array.chunks, recipe
    return array


def without_recipe(array: Array, kind: type) -> Array:
    array = recast(array, kind)
    vars(array).pop("recipe", None)
    return array


def is_known(array: Any) -> bool:
    recipe = recipe_of(array)
    return recipe is not None and recipe.known


def heft_of(array: Array, axis: int | None = None) -> int:
    recipe = recipe_of(array)
    if isinstance(recipe, Constant):  # which is cut to suit the others
        return 0
    return max(
        math.prod(array.chunksize) * array.dtype.itemsize, recipe.heft(axis) if recipe else 0
    )
