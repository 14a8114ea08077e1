"""A selection that Dask makes of whole blocks, and the recipe that remembers it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from dask.array.core import Array

from xr_backend.compat.dask_arrays import recast
from xr_backend.graph.recipes.base import Recipe, Wanted, recipe_of, with_recipe
from xr_backend.indexing import positions as pos
from xr_backend.indexing.selection import Group, Selection


class Selected(Recipe):
    """Also a transposition, a broadcast or a change of chunks. Its operand is never another."""

    def __init__(self, operand: Array, selection: Selection) -> None:
        if isinstance(earlier := recipe_of(operand), Selected):
            operand, selection = earlier.operands[0], earlier.selection.then(selection)
        super().__init__([operand])
        self.selection: Selection = selection

    def _following(self, axis: int | None) -> Iterable[tuple[Array, int | None]]:
        along = (n for n, index in enumerate(self.selection.indexes) if axis in index.dims)
        return super()._following(axis) if axis is None else [(self.operands[0], n) for n in along]


def as_selection(result: Array, operand: Array, selection: Selection) -> Array:
    """Dask's `result`, which now remembers that it is this selection of the operand."""
    if result is operand or recipe_of(operand) is None or not selection.size:
        return result
    return with_recipe(result, Selected(operand, selection), type(operand))


def by_dask(array: Array, selection: Selection, chunks: Wanted) -> Array:
    result = recast(array, Array)
    if not selection.is_whole(array.shape):
        result = _arranged(_flat(result, (some := _no_scalar(selection)).groups), some)
    sizes = tuple(new or old for new, old in zip(chunks, result.chunks, strict=True))
    if sizes != result.chunks:
        result = result.rechunk(sizes)
    return array if result.name == array.name else as_selection(result, array, selection)


def _no_scalar(selection: Selection) -> Selection:
    """One value is taken as a slice if it can be: a masked scalar would lose its type."""
    if selection.flat_dims or not (selection.shape and selection.indexes):
        return selection
    first, *others = selection.indexes
    return Selection(selection.shape, (first._replace(dims=(0,)), *others))


def _flat(array: Array, groups: Sequence[Group]) -> Array:
    """With an axis for each group that has dims, in their order."""
    key: list[Any] = [slice(None)] * array.ndim
    listed = []
    for group in groups:
        if not group.dims:
            key[group.axes[0]] = int(group.positions[0][0])
        elif len(group.axes) == 1 and isinstance(group.positions[0], range):
            key[group.axes[0]] = pos.as_index(group.positions[0])
        else:
            listed.append(group)
    array = array[tuple(key)]
    if listed and not all(map(all, array.chunks)):  # Dask may fail to take from empty blocks
        array = array.rechunk([tuple(filter(None, sizes)) for sizes in array.chunks])
    axes = [axis for axis, item in enumerate(key) if isinstance(item, slice)]
    for group in listed:
        points = dict(zip(group.axes, group.positions, strict=True))
        index = tuple(points.get(axis, slice(None)) for axis in axes)
        if len(points) == 1:
            array = array[index]
        else:
            array = array.vindex[index]
            axes = [group.axes[0], *(axis for axis in axes if axis not in points)]
    return array.transpose(np.argsort(axes).tolist()) if axes else array


def _arranged(flat: Array, selection: Selection) -> Any:
    dims, shape = selection.flat_dims, selection.shape
    if len(dims) > flat.ndim:
        flat = flat.reshape([shape[dim] for dim in dims])
    if dims:
        flat = flat.transpose(np.argsort(dims).tolist())
    flat = flat[tuple(slice(None) if dim in dims else None for dim in range(len(shape)))]
    return flat if flat.shape == shape else np.broadcast_to(flat, shape)
