"""What a Dask array was made from, as the names and notes of its layers tell.

Where a function cannot tell, a write needs more memory, or `explain` has less advice.
These can go when Dask's arrays are expressions, as those of dask-array are.
https://github.com/dask/dask/blob/main/dask/array/rechunk.py
https://github.com/dask/dask/blob/main/dask/array/core.py
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import getitem
from typing import Any

from dask.array.core import Array
from dask.blockwise import Blockwise
from dask.core import toposort
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import DataNode, Task
from xarray.core.indexing import ImplicitToExplicitIndexingAdapter

from xr_backend.compat.dask_tasks import needed_tasks

_RECHUNKED = ("rechunk-merge-", "rechunk-p2p-")
_SELECTING = ("getitem-", "vindex-merge-")


def before_rechunk(array: Any) -> Any:
    """The same values in the blocks that they had before any final calls of `rechunk`."""
    while type(getattr(array, "expr", None)).__name__ == "Rechunk":
        array = type(array)(array.expr.array)
    while isinstance(array, Array) and array.name.startswith(_RECHUNKED):
        graph = array.dask
        names = list(graph.dependencies.get(array.name, ()))
        notes = len(names) == 1 and graph.layers[names[0]].collection_annotations
        if not notes or (notes.get("shape"), notes.get("dtype")) != (array.shape, array.dtype):
            break
        array = Array(graph, names[0], notes["chunks"], meta=array._meta)
    return array


def was_just_chunked(array: Any) -> bool:
    """Whether the last thing done to it was to make it a Dask array, or to rechunk or select it."""
    made = ("array-", "xarray-", "open_dataset-", "rechunk-", "read-", "select-")
    return str(getattr(array, "name", "")).startswith(made)


def rechunks(array: Any) -> Iterator[tuple[Any, Any]]:
    """The chunks before and after each call of `rechunk` on the way to the array."""
    layers = array.dask.layers if isinstance(array, Array) else {}
    for name in (name for name in layers if name.startswith(_RECHUNKED)):
        notes = [
            layers[each].collection_annotations for each in (*array.dask.dependencies[name], name)
        ]
        if len(notes) == 2 and all(notes):
            yield notes[0]["chunks"], notes[1]["chunks"]


def sliced_array(array: Any) -> Any:
    """The lazy array of xarray's of which `array`'s blocks are slices, if that is all they are."""
    held, region = None, None
    if isinstance(array, Array):
        key = f"original-{array.name}"
        held = array.dask.layers[key][key] if key in array.dask.layers else None
        held = held.value if isinstance(held, DataNode) else held
    elif hasattr(array, "simplify") and type(expr := array.simplify().expr).__name__ == "FromArray":
        held, region = expr.array, getattr(expr, "_region", None)
    if not isinstance(held, ImplicitToExplicitIndexingAdapter):
        return None
    held = held if region is None else held[region]
    fits = isinstance(held, ImplicitToExplicitIndexingAdapter) and held.shape == array.shape
    return held.array if fits else None


def constants(array: Any) -> Iterator[Any]:
    """The objects that `from_array` has put into a graph: as nodes, or inlined in its tasks."""
    graph = getattr(array, "dask", {})
    if not isinstance(graph, HighLevelGraph):  # an expression's, where anything may be anywhere
        for node in needed_tasks(graph, set(graph)).values():
            yield from _arguments(node) if isinstance(node, Task) else [node]
    for layer in getattr(graph, "layers", {}).values():
        if isinstance(layer, Blockwise):
            yield from (held for held, dims in layer.indices if dims is None)
            yield from _arguments(layer.task)
        elif isinstance(layer, MaterializedLayer):
            yield from (layer[key] for key in layer if isinstance(key, str))


def _arguments(task: Any) -> Iterator[Any]:
    for argument in task.args if isinstance(task, Task) else ():
        yield from _arguments(argument) if isinstance(argument, Task) else [argument]


def values_needed(graph: HighLevelGraph, outputs: set[Any]) -> dict[str, float]:
    """How many values of each layer reach the outputs; infinity for all of them.

    A selection needs as many as it gives, and so does element-wise work. The rest need all.
    """
    needed = {name: math.inf if name in outputs else 0.0 for name in graph.layers}
    for name in reversed(toposort(graph.dependencies, dependencies=graph.dependencies)):
        layer = graph.layers[name]
        for parent in graph.dependencies[name]:
            elementwise = isinstance(layer, Blockwise) and _size(layer) >= _size(
                graph.layers[parent]
            )
            passes = elementwise or name.startswith(_SELECTING)
            needed[parent] += min(needed[name], _size(layer)) if passes else math.inf
    return needed


def values_made(graph: HighLevelGraph, keys: Iterable[Any]) -> Counter[str]:
    """How many values the blocks with these keys hold, for each layer that is an array's."""
    made: Counter[str] = Counter()
    for name, *index in (key for key in keys if isinstance(key, tuple)):
        notes = getattr(graph.layers.get(name), "collection_annotations", None) or {}
        if len(chunks := notes.get("chunks", ())) == len(index) > 0:
            made[name] += math.prod(map(getitem, chunks, index))
    return made


def has_recipe(layer: Layer) -> bool:
    """Whether `mark_layer` has marked it."""
    return (layer.collection_annotations or {}).get("type", "").startswith("xr_backend.")


def _size(layer: Layer) -> float:
    size = math.prod((layer.collection_annotations or {}).get("shape", [math.inf]))
    return math.inf if math.isnan(size) else size
