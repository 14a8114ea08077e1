"""The steps other than selections that our arrays take themselves, and so remember."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from dask.array.core import Array, elemwise

from xr_backend.compat.dask_arrays import recast
from xr_backend.graph.functions import answer
from xr_backend.graph.recipes.base import RecipeArray, recipe_of
from xr_backend.graph.recipes.elementwise import Operator, are_operands, elementwise


class Arithmetic(RecipeArray):
    """Its operators and reductions are set below."""

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(map(_is_sibling, types)):
            return func(*_plain(args), **{k: _plain(v) for k, v in kwargs.items()})
        result = answer(func, args, kwargs) if recipe_of(self) is not None else None
        return super().__array_function__(func, types, args, kwargs) if result is None else result

    def __array_ufunc__(self, numpy_ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        ufunc, name = numpy_ufunc, numpy_ufunc.__name__
        if any(_is_sibling(type(each)) for each in inputs) and "out" not in kwargs:
            return getattr(ufunc, method)(*_plain(inputs), **kwargs)
        simple = method == "__call__" and ufunc.nout == 1 and ufunc.signature is None
        if not simple or kwargs.keys() - {"dtype"} or not are_operands(inputs):
            return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)
        name = name if getattr(np, name, None) is numpy_ufunc else ""
        return elementwise(name, partial(elemwise, ufunc, **kwargs), *inputs)

    def astype(self, dtype: Any, **kwargs: Any) -> Any:
        return elementwise("astype", partial(Array.astype, dtype=dtype, **kwargs), self)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return np.clip(self, min, max) if recipe_of(self) else super().clip(min, max)

    def round(self, decimals: int = 0) -> Any:
        return np.round(self, decimals=decimals)

    def conj(self) -> Any:
        return np.conj(self)

    @property
    def real(self) -> Any:
        return np.real(self)

    @property
    def imag(self) -> Any:
        return np.imag(self)


def _is_sibling(kind: type) -> bool:
    """Dask refuses arithmetic between two of its subclasses, so ours then steps back."""
    return issubclass(kind, Array) and kind is not Array and not issubclass(kind, RecipeArray)


def _plain(argument: Any) -> Any:
    if type(argument) in (list, tuple):
        return type(argument)(map(_plain, argument))
    return recast(argument, Array) if isinstance(argument, RecipeArray) else argument


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    own, call = getattr(Array, f"__{'r' * reflected}{name}__"), partial(elemwise, Operator(name))

    def method(*operands: Any) -> Any:
        in_order = operands[:: -1 if reflected else 1]
        if are_operands(operands):
            return elementwise(name, call, *in_order)
        return (
            Operator(name)(*_plain(in_order)) if _is_sibling(type(operands[-1])) else own(*operands)
        )

    return method


def _reduction(name: str) -> Callable[..., Any]:
    own = getattr(Array, name)

    def method(self: Arithmetic, *args: Any, **kwargs: Any) -> Any:
        result = answer(getattr(np, name), (self, *args), kwargs) if recipe_of(self) else None
        return own(self, *args, **kwargs) if result is None else result

    return method


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Arithmetic, f"__{_name}__", _operator(_name))
    setattr(Arithmetic, f"__r{_name}__", _operator(_name, reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
    setattr(Arithmetic, f"__{_name}__", _operator(_name))
for _name in ("sum", "mean", "min", "max", "var", "std", "prod", "any", "all", "argmin", "argmax"):
    setattr(Arithmetic, _name, _reduction(_name))
