"""What the tasks of a Dask graph do, as far as their functions and arguments tell."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from dask._task_spec import convert_legacy_graph, cull
from dask.task_spec import Alias, DataNode, GraphNode, Task, TaskRef
from dask.typing import Key
from xarray.core.indexing import ImplicitToExplicitIndexingAdapter


def needed_tasks(graph: Mapping[Key, Any], keys: set[Key]) -> dict[Key, GraphNode]:
    """What is run to compute these keys, with any tuples of Dask's older spelling made tasks.

    This can go when `dask.task_spec` exports the two functions, or no graph holds such tuples.
    https://github.com/dask/dask/blob/main/dask/_task_spec.py
    """
    return cull(convert_legacy_graph(graph), keys)


def slices_taken(tasks: Mapping[Key, GraphNode]) -> Iterator[tuple[Key, Any, Any]]:
    """Each task that indexes a lazy array of xarray's for `from_array`, that array, and the index.

    This can go when xarray asks a lazy array to chunk itself, so that all reads are our own tasks.
    https://github.com/dask/dask/blob/main/dask/array/core.py (`getter`)
    https://github.com/dask/dask/blob/main/dask/_task_spec.py (`_execute_subgraph`)
    """
    for key, task in tasks.items():
        yield from ((key, *found) for found in _slices(task, [tasks]))


def _slices(task: Any, scopes: list[Mapping[Key, Any]]) -> Iterator[tuple[Any, Any]]:
    if not isinstance(task, Task):
        return
    name = getattr(task.func, "__name__", "")
    if name == "_execute_subgraph":  # of fused tasks, their result's key, and their inputs
        inner, _, keys, *inputs = task.args
        given = {key: _value(each, scopes) for key, each in zip(keys, inputs, strict=True)}
        for each in inner.values():
            yield from _slices(each, [inner, given])
    elif name in ("getter", "getter_nofancy", "getter_inline") and len(task.args) >= 2:
        array, index = (_value(argument, scopes) for argument in task.args[:2])
        if isinstance(array, ImplicitToExplicitIndexingAdapter):
            if isinstance(index, Task):  # a list or tuple, as Dask spells those
                index = ... if index.dependencies else index()
            yield array.array, index


def _value(node: Any, scopes: list[Mapping[Key, Any]]) -> Any:
    """The constant that an argument stands for, or else the task."""
    while isinstance(node, Alias | TaskRef):
        key = node.target if isinstance(node, Alias) else node.key
        node = next((scope[key] for scope in scopes if key in scope), None)
    return node.value if isinstance(node, DataNode) else node
