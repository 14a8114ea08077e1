"""xarray's lazy arrays: how to be one, and how to look inside its own.

An engine is meant to subclass `BackendArray`, which xarray then asks for one box or one list of
points at a time. These can go when it hands an engine each selection as it is made, transposes too.
https://github.com/pydata/xarray/blob/main/xarray/core/indexing.py
"""

from __future__ import annotations

from typing import Any

from xarray.core import indexing

_GUARDS = (indexing.CopyOnWriteArray, indexing.MemoryCachedArray)


class LazilyIndexed(indexing.ExplicitlyIndexedNDArrayMixin):
    """An array that xarray indexes without reading it. It reads by calling `get_duck_array`."""

    __slots__ = ()

    def select_outer(self, key: tuple[Any, ...]) -> Any:
        """By an integer, a slice or a list of positions for each axis."""
        raise NotImplementedError

    def select_points(self, key: tuple[Any, ...]) -> Any:
        """By slices, and arrays that broadcast together and whose axes come first."""
        raise NotImplementedError

    def __getitem__(self, indexer: Any) -> Any:
        self._check_and_raise_if_non_basic_indexer(indexer)
        return self.select_outer(indexer.tuple)

    def _oindex_get(self, indexer: Any) -> Any:
        return self.select_outer(indexer.tuple)

    def _vindex_get(self, indexer: Any) -> Any:
        return self.select_points(indexer.tuple)


def is_lazy_array(data: Any) -> bool:
    """Whether it is one of xarray's wrappers, or `LazilyIndexed`. Its values may be cached."""
    return isinstance(data, indexing.ExplicitlyIndexed)


def wrappers(data: Any) -> list[Any]:
    """`data`, then what it wraps if it is one of xarray's lazy arrays, and so on."""
    chain = [data]
    while is_lazy_array(data) and hasattr(data, "array"):
        chain.append(data := data.array)
    return chain


def innermost(data: Any) -> Any:
    """What is inside all of xarray's wrappers, which may select from it or decode it."""
    return wrappers(data)[-1]


def unguarded(data: Any) -> Any:
    """What is inside the wrappers that only cache values, or copy them before they are changed."""
    while isinstance(data, _GUARDS):
        data = data.array
    return data


def guarded_like(model: Any, data: Any) -> Any:
    """`data` in the wrappers that `unguarded` takes off `model`."""
    return type(model)(guarded_like(model.array, data)) if isinstance(model, _GUARDS) else data
