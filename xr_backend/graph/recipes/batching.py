"""The same values in larger blocks, so that many small chunks take few tasks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dask.array.core import Array

from xr_backend.compat.dask_arrays import meta_of
from xr_backend.graph.chunks import (
    BATCH_BYTES,
    DEVICE_BATCH_BYTES,
    block_limit,
    merged_sizes,
)
from xr_backend.graph.fold_layer import FoldLayer
from xr_backend.graph.layer import ViewLayer
from xr_backend.graph.recipes.base import Need, Wanted, heft_of, is_known
from xr_backend.graph.recipes.descent import Descent
from xr_backend.graph.recipes.selected import by_dask
from xr_backend.indexing.selection import Selection
from xr_backend.memory.cuda import is_on_device
from xr_backend.read.cuda.choice import choose


def batched(array: Any, axes: Sequence[int] | None = None, size: int = BATCH_BYTES) -> Any:
    """The same values, with blocks joined along these axes until each is about `size` of work."""
    if not is_known(array) or not array.size:
        return array
    if _decodes_on_device(array):
        size = max(size, DEVICE_BATCH_BYTES)
    chunks, size = list(array.chunks), min(size, block_limit())
    for axis in reversed(range(array.ndim) if axes is None else axes):
        if len(sizes := chunks[axis]) > 1:
            chunks[axis] = merged_sizes(sizes, size // max(1, heft_of(array, axis)))
            size //= -(-len(sizes) // len(chunks[axis]))
    if array.npartitions < 4 * math.prod(map(len, chunks)):
        return array
    return rebuilt(array, Selection.whole(array.shape), tuple(chunks))


def rebuilt(array: Array, selection: Selection, chunks: Wanted) -> Array:
    """The selection in blocks of these sizes, from its operands in such blocks if it can be."""
    descent = Descent()
    if descent.leaves(array, selection, widen=False) is None:
        return by_dask(array, selection, chunks)
    return descent.build(Need(array, selection, chunks))


def _decodes_on_device(array: Array) -> bool:
    layers = array.dask.layers.values() if is_on_device(meta_of(array)) else ()
    found = (layer.view if isinstance(layer, FoldLayer) else layer for layer in layers)
    views = (layer.view for layer in found if isinstance(layer, ViewLayer))
    return any(choose(next(view.source_views()).source).framing for view in views)
