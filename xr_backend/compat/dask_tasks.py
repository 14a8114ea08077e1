"""What the tasks of a Dask graph do. Only `explain` rests on this."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dask._task_spec import convert_legacy_graph, cull
from dask.task_spec import GraphNode
from dask.typing import Key


def needed_tasks(graph: Mapping[Key, Any], keys: set[Key]) -> dict[Key, GraphNode]:
    """What is run to compute these keys, with any tuples of Dask's older spelling made tasks.

    This can go when `dask.task_spec` exports the two functions, or no graph holds such tuples.
    https://github.com/dask/dask/blob/main/dask/_task_spec.py
    """
    return cull(convert_legacy_graph(graph), keys)
