"""What a subclass of Dask's array needs to know of it, and Dask does not make public."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import dask.config
from dask.array.core import Array
from dask.array.einsumfuncs import parse_einsum_input
from dask.array.slicing import new_blockdim, normalize_slice
from dask.highlevelgraph import HighLevelGraph
from dask.utils import IndexCallable, typename


def meta_of(array: Any) -> Any:
    """An empty block, of the type that Dask takes the array's blocks to have.

    This can go when the attribute is public. `meta_from_array` makes a new block, which on a GPU
    takes a device. https://github.com/dask/dask/blob/main/dask/array/core.py
    """
    return array._meta


def indexer(function: Callable[[Any], Any]) -> Any:
    """What `Array.vindex` is: an object that hands the key in its brackets to `function`.

    This can go when Dask documents the class. https://github.com/dask/dask/blob/main/dask/utils.py
    """
    return IndexCallable(function)


def sliced_sizes(sizes: tuple[int, ...], key: slice) -> tuple[int, ...]:
    """The blocks' sizes along an axis after Dask has sliced it.

    This can go when Dask slices an array without making a task for each block.
    https://github.com/dask/dask/blob/main/dask/array/slicing.py
    """
    length = sum(sizes)
    return tuple(new_blockdim(length, sizes, normalize_slice(key, length)))


def new_array(
    graph: HighLevelGraph, name: str, chunks: Any, shape: tuple[int, ...], meta: Any
) -> Array:
    """As `Array(graph, name, chunks, meta=meta)`, but it does not go through the blocks' sizes.

    This can go when Dask's constructor takes no longer for a million blocks than for one.
    https://github.com/dask/dask/blob/main/dask/array/core.py (`Array.__new__`)
    """
    if dask.config.get("array_plugins", ()):
        return Array(graph, name, chunks, meta=meta)
    array = object.__new__(Array)
    array.dask, array._name, array._chunks, array._meta = graph, name, chunks, meta
    vars(array)["shape"] = shape
    layer, notes = graph.layers[name], ("shape", "dtype", "chunksize", "chunks")
    layer.collection_annotations = {
        **(layer.collection_annotations or {}),
        **{note: getattr(array, note) for note in notes},
        "chunk_type": typename(type(meta)),
    }
    return array


def recast(array: Array, kind: type) -> Array:
    """A copy of this class. Its attributes come along, and nothing is worked out again.

    This can go as `new_array` can. https://github.com/dask/dask/blob/main/dask/array/core.py
    """
    copy: Array = object.__new__(kind)
    copy.dask, copy._name, copy._chunks = array.dask, array.name, array.chunks
    copy._meta = array._meta
    vars(copy).update(vars(array))
    return copy


def mark_layer(layer: Any, kind: type) -> None:
    """Note the class of the array that a layer makes, as Dask's constructor does.

    This can go when a graph's layers know their collections.
    https://github.com/dask/dask/blob/main/dask/array/core.py (`Array.__new__`)
    """
    if layer is not None and layer.collection_annotations is not None:
        layer.collection_annotations["type"] = typename(kind)


def einsum_terms(subscripts: str, arrays: Sequence[Array]) -> tuple[list[str], str]:
    """A letter for each axis of each array, and of the result.

    This can go when NumPy or Dask makes its parser public.
    https://github.com/dask/dask/blob/main/dask/array/einsumfuncs.py
    """
    inputs, output, _ = parse_einsum_input((subscripts, *arrays))
    return inputs.split(","), output
