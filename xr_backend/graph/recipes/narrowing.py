"""Computing a selection of a result from selections of its operands, where that reads less."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from dask.array.core import Array

from xr_backend.graph.chunks import (
    Chunks,
)
from xr_backend.graph.costs import decoded_items
from xr_backend.graph.recipes.base import Need, recipe_of
from xr_backend.graph.recipes.descent import Descent
from xr_backend.graph.recipes.selected import Selected
from xr_backend.graph.recipes.stored import Stored
from xr_backend.indexing.selection import Selection

_LESS = 3 / 4  # of what some variable would read, that counts as clearly less


def narrowed(array: Array, selection: Selection, chunks: Callable[[], Chunks]) -> Array | None:
    """The selection, computed from narrower reads. None if they would not be clearly less.

    Dask then selects from the result's blocks, which all its selections share, as a groupby needs.
    """
    descent = Descent()
    if not selection.size or not _reads_less(descent, array, selection):
        return None
    return descent.build(Need(array, selection, chunks()))


def _reads_less(descent: Descent, array: Array, selection: Selection) -> bool:
    base, whole = array, selection
    if isinstance(recipe := recipe_of(array), Selected):
        base, whole = recipe.operands[0], recipe.selection.then(selection)
    if recipe_of(base) is None or _distinct(descent, whole) > _LESS * base.size:
        return False
    narrow = descent.leaves(array, selection, widen=False)
    wide = descent.leaves(array, selection, widen=True) if narrow else None
    if not narrow or not wide:
        return False
    if wide.keys() - narrow.keys():
        return True
    return any(
        _cost(leaf, narrow[leaf], parts) <= _LESS * _cost(leaf, wide[leaf], parts)
        for parts in (False, True)
        for leaf in wide
        if {*map(descent.token, narrow[leaf])} != {*map(descent.token, wide[leaf])}
    )


def _distinct(descent: Descent, selection: Selection) -> int:
    """How many of the array's values it takes."""
    if all(isinstance(at, range) for _, at in selection.indexes):
        return math.prod({dims: len(at) for dims, at in selection.indexes}.values())
    return descent.factored(selection, ())[0].size


def _cost(recipe: Stored, selections: Sequence[Selection], in_parts: bool) -> int:
    """That of the dearest. Where they overlap, they come to share their reads."""
    views = (recipe.select(each) or recipe.layer.view for each in selections)
    return max(decoded_items(view, in_parts=in_parts) for view in views)
