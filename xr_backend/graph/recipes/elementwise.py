"""Dask's element-wise functions, with results that remember how they were made."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial
from inspect import Signature
from typing import Any

import numpy as np
from dask.array.core import Array, asanyarray

from xr_backend.compat.dask_arrays import recast
from xr_backend.graph.linked import on_tops
from xr_backend.graph.recipes.base import (
    Constant,
    RecipeArray,
    recipe_of,
    with_recipe,
    without_recipe,
)
from xr_backend.graph.recipes.steps import Elementwise
from xr_backend.graph.recipes.stored import layer_of
from xr_backend.memory.cuda import is_on_device


class Operator:
    """One of the module `operator`. Dask looks at its signature at each step, and parsing that of a
    built-in function takes a third of the step's time."""

    __signature__ = Signature()

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *operands: Any) -> Any:
        return getattr(operator, f"__{self.__name__}__")(*operands)

    def __dask_tokenize__(self) -> object:
        return "operator", self.__name__


def are_operands(arguments: Iterable[Any]) -> bool:
    """Whether each is an array or a scalar that has no say of its own in what Dask does."""
    return all(
        each is None
        or type(each) in (Array, np.ndarray, bool, int, float, complex)
        or isinstance(each, RecipeArray | np.generic)
        or is_on_device(each)
        for each in arguments
    )


def elementwise(name: str, call: Callable[..., Any], *given: Any) -> Any:
    """`call(*given)`, which is the NumPy function or the operator of this name."""
    kind = kind_of(given)
    arguments = [as_operand(each, kind) for each in given]
    result = on_tops(call, arguments)
    for each, argument in zip(given, arguments, strict=True):
        if result is argument:
            return each
    if not can_remember(result, arguments):
        return without_recipe(result, kind) if isinstance(result, Array) else result
    arguments = [_in_blocks_of(result, each) for each in arguments]
    return with_recipe(result, Elementwise(name, arguments, partial(elementwise, name, call)), kind)


def _in_blocks_of(result: Array, argument: Any) -> Any:
    """A view as Dask has rechunked it to suit the other operands, since its reads follow that."""
    if layer_of(argument) is None:
        return argument
    pairs = zip(argument.shape[::-1], result.chunks[::-1], strict=False)
    chunks = tuple(sizes if length > 1 else (1,) for length, sizes in pairs)[::-1]
    return argument if chunks == argument.chunks else argument.rechunk(chunks)


def kind_of(arguments: Iterable[Any]) -> type:
    return next((type(each) for each in arguments if isinstance(each, RecipeArray)), Array)


def as_operand(argument: Any, kind: type) -> Any:
    """Values in memory are copied, as Dask would copy them, so a later write changes nothing."""
    if isinstance(argument, Array):
        return argument if type(argument) is kind else recast(argument, kind)
    if isinstance(argument, np.ndarray) and not argument.ndim:
        return argument.copy()
    if isinstance(argument, np.ndarray) or is_on_device(argument):
        array = asanyarray(argument)
        return array if kind is Array else with_recipe(array, Constant(), kind)
    return argument


def can_remember(result: Any, operands: Iterable[Any]) -> bool:
    """One value of an object or a string array is no array, so Dask could not go on from it."""
    arrays = [each for each in operands if isinstance(each, Array)]
    return (
        isinstance(result, Array)
        and result.size > 0
        and any(map(recipe_of, arrays))
        and all(each.dtype.kind not in "OSUTV" and each.size > 0 for each in (result, *arrays))
    )
