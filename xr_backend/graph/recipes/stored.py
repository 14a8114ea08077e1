"""The recipe that all others rest on: a view of a store."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import dask
import numpy as np
from dask.array.core import Array
from dask.highlevelgraph import HighLevelGraph

from xr_backend.compat.dask_arrays import new_array
from xr_backend.graph.chunks import Chunks
from xr_backend.graph.costs import decoded_items
from xr_backend.graph.layer import ViewLayer
from xr_backend.graph.recipes.base import Recipe, recipe_of, with_recipe
from xr_backend.graph.views import View
from xr_backend.indexing.selection import Selection
from xr_backend.memory.prototype import BuiltinPrototype


class Stored(Recipe):
    def __init__(self, layer: ViewLayer) -> None:
        super().__init__()
        self.layer, self.source = layer, next(layer.view.source_views()).source
        self.known = isinstance(self.source.prototype, BuiltinPrototype)

    def select(self, selection: Selection) -> View | None:
        view = self.layer.view
        return view if selection.is_whole(view.shape) else view.select(selection)

    def heft(self, axis: int | None) -> int:
        return self._read

    @cached_property
    def _read(self) -> int:
        items = decoded_items(self.layer.view) // math.prod(map(len, self.layer.chunks))
        return items * self.source.dtype.itemsize


def layer_of(array: Any) -> ViewLayer | None:
    """The layer that says what `array` stands for, if it is a view and has not been changed."""
    recipe = recipe_of(array)
    return recipe.layer if isinstance(recipe, Stored) else None


def view_array(
    kind: type,
    view: View,
    chunks: Chunks,
    annotations: Mapping[str, Any] | None = None,
    *,
    late: bool = False,
) -> Array:
    """An array of this class. It is `late` if it stands in for a selection of a result."""
    layer = ViewLayer(view, chunks, {**(annotations or {}), **dask.get_annotations()}, late=late)
    recipe = Stored(layer)
    meta = recipe.source.prototype.empty((0,) * len(chunks), recipe.source.dtype)
    if isinstance(meta, np.ndarray) and not chunks:
        meta[...] = np.zeros((), meta.dtype)  # Dask computes with a 0-d meta's one value
    # Empty blocks need no source, and `HighLevelGraph.validate` refuses an unused dependency.
    graph = (
        layer.graph()
        if all(view.shape)
        else HighLevelGraph({layer.name: layer}, {layer.name: set()})
    )
    return with_recipe(new_array(graph, layer.name, chunks, view.shape, meta), recipe, kind)
