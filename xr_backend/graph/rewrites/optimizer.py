"""Collecting a graph's reads as Dask culls it, and rewriting them.

The graph is right without this. Each key keeps its value, and each new task has a new key.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from dask.task_spec import DataNode, GraphNode
from dask.typing import Key

from xr_backend.graph.rewrites.fetches import FetchCount, add_fetches
from xr_backend.graph.rewrites.folded import fold_reads
from xr_backend.graph.rewrites.overlaps import share_overlaps
from xr_backend.graph.rewrites.shared import narrow_shared
from xr_backend.graph.rewrites.unshared import narrow_unshared
from xr_backend.graph.tasks import ReadTask
from xr_backend.read.source import Source


class Optimizer(str):
    """Collects our layers as one graph is culled, and rewrites them once none can follow.

    Dask culls each layer alone, after those that depend on it, and hands from one to the next only
    the set of keys that are still needed. So this travels in that set, as a key that no layer has.
    When the layers of their sources have been culled, all users of some reads have been seen.
    """

    def __init__(self, _: str) -> None:
        self._layers: list[dict[Key, GraphNode]] = []
        self._late: list[dict[Key, GraphNode]] = []
        self._needed: set[Key] = set()  # by layers of any kind
        self._awaited: set[Key] = set()  # sources
        self._sources: dict[Key, Source] = {}
        self._fetches = FetchCount()

    @classmethod
    def of(cls, keys: Collection[Any]) -> Optimizer:
        """The one that is among the keys, or else a new one, which the caller must add to them."""
        return next((key for key in keys if isinstance(key, cls)), None) or cls("xr_backend-reads")

    def add(self, tasks: dict[Key, GraphNode], keys: Collection[Key], *, late: bool) -> None:
        """A culled layer's tasks, to be changed in place, and the keys that it was culled to."""
        if sources := {task.args[0].key for task in tasks.values() if isinstance(task, ReadTask)}:
            self._layers.append(tasks)
            self._late += [tasks] * late
            self._needed.update(key for key in tasks if key in keys)
            self._awaited |= sources
        for key in [key for key in tasks if key in self._awaited]:
            self._awaited.remove(key)
            if isinstance(node := tasks[key], DataNode):  # else it is bound to wait for something
                self._sources[key] = node.value
        if self._layers and not self._awaited:
            narrow_unshared(self._layers, self._needed, self._sources)
            narrow_shared(self._layers, self._needed, self._sources)
            share_overlaps(self._layers, self._late, self._sources)
            fold_reads(self._layers, self._needed, self._sources)
            tasks |= add_fetches(self._layers, self._sources, self._fetches)
            self._layers, self._late, self._needed, self._sources = [], [], set(), {}
