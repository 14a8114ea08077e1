"""A selection of a source that has not been read, in the form that xarray indexes."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np
from xarray import Variable

from xr_backend.compat.xarray_indexing import LazilyIndexed, innermost, unguarded
from xr_backend.compat.xarray_variables import data_of
from xr_backend.indexing.keys import numpy_selection, outer_selection
from xr_backend.indexing.selection import Selection
from xr_backend.memory.cuda_prototype import CuPyPrototype
from xr_backend.read.blocks import read_block
from xr_backend.read.source import Source


class LazyArray(LazilyIndexed):
    __slots__ = ("selection", "source")

    def __init__(self, source: Source, selection: Selection | None = None) -> None:
        self.source = source
        self.selection = Selection.whole(source.shape) if selection is None else selection

    @property
    def shape(self) -> tuple[int, ...]:
        return self.selection.shape

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    @property
    def reads_to_device(self) -> bool:
        return isinstance(self.source.prototype, CuPyPrototype)

    def get_duck_array(self) -> Any:
        return read_block(self.source, self.selection)

    async def async_get_duck_array(self) -> Any:
        return await asyncio.to_thread(self.get_duck_array)

    def transpose(self, order: Sequence[int]) -> LazyArray:
        return self._then(Selection.transposing(self.shape, order))

    def select_outer(self, key: tuple[Any, ...]) -> LazyArray:
        return self._then(outer_selection(self.shape, key))

    def select_points(self, key: tuple[Any, ...]) -> LazyArray:
        return self._then(numpy_selection(self.shape, key, points_first=True))

    def _then(self, second: Selection) -> LazyArray:
        return LazyArray(self.source, self.selection.then(second))

    def __setitem__(self, indexer: Any, value: Any) -> None:
        raise NotImplementedError("These values have not been read yet. Call .load() first.")

    def __deepcopy__(self, memo: Any) -> LazyArray:
        return self

    def __dask_tokenize__(self) -> object:
        return self.source.token, self.selection.shape, self.selection.indexes

    def __repr__(self) -> str:
        return f"LazyArray({self.source.array.path!r}, shape={self.shape}, dtype={self.dtype})"


def unwrapped(data: Any) -> LazyArray | None:
    """The lazy array that has the same values as `data`, if there is one."""
    inner = unguarded(data)
    return inner if isinstance(inner, LazyArray) else None


def source_of(variable: Variable) -> Source | None:
    """What an unread variable of ours reads from, whatever xarray then does to the values."""
    inner = innermost(data_of(variable))
    return inner.source if isinstance(inner, LazyArray) else None
