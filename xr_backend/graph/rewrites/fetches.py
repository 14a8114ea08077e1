"""A task before each remote read, which fetches its stored chunks.

It keeps many requests in flight, however few threads Dask has. On a cluster it gives up its thread
while it waits, so each worker fetches just what it was given. Under a local scheduler it has
the chunks of the reads that will follow fetched too.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from dask.task_spec import DataNode, GraphNode, TaskRef
from dask.typing import Key

from xr_backend.compat.dask_clusters import cluster_threads
from xr_backend.compat.dask_schedulers import tasks_being_loaded
from xr_backend.graph.names import digest, label
from xr_backend.graph.tasks import Read, ReadTask, UnfusedTask, current_worker
from xr_backend.memory.prototype import BuiltinPrototype
from xr_backend.read.fetch.prefetched import StoredChunks
from xr_backend.read.fetch.readahead import PendingFetch, ReadAhead
from xr_backend.read.fetch.stage import can_prefetch
from xr_backend.read.source import Source

_READ_AHEAD = "xr_backend-readahead"
_HEAVY_BYTES = 8 * 2**20  # decoding this much takes about as long as a request


@dataclass
class FetchCount:
    """The fetches of one graph. They all refer to this, which is final once the graph is culled."""

    total: int = 0


def add_fetches(
    layers: list[dict[Key, GraphNode]], sources: Mapping[Key, Source], count: FetchCount
) -> dict[Key, GraphNode]:
    """Put a fetch before each read of the layers that gains by it.

    Gives what else the graph then needs, which should be in a layer without annotations.
    """
    sources = {key: source for key, source in sources.items() if _suits(source)}
    fetches: dict[Key, GraphNode] = {}
    for layer in layers if sources else ():
        for key, task in list(layer.items()):
            if isinstance(task, ReadTask) and not task.kwargs and task.args[0].key in sources:
                if key not in fetches:
                    fetches[key] = _fetch_task(task, sources[task.args[0].key], count)
                fetch = layer[fetches[key].key] = fetches[key]
                layer[key] = ReadTask(key, task.func, *task.args, chunks=fetch.ref())
    count.total += len(fetches)
    return {_READ_AHEAD: _NewReadAhead(_READ_AHEAD, None)} if fetches else {}


def _suits(source: Source) -> bool:
    """A user's prototype allocates the buffers itself, and values that are kept need no fetch."""
    ours = isinstance(source.prototype, BuiltinPrototype)
    return ours and source.kept is None and can_prefetch(source.array)


def _fetch_task(task: ReadTask, source: Source, count: FetchCount) -> GraphNode:
    assert isinstance(task.func, Read)
    key = f"fetch-{label(source.array.path)}-{digest(task.key)}"
    fetch = FetchForRead(key, task.func, count)
    return UnfusedTask(key, fetch, task.args[0], TaskRef(_READ_AHEAD), _data_producer=True)


@dataclass(frozen=True, eq=False)
class FetchForRead:
    """Given a source, gives the stored chunks of a read; None if the read is to fetch them."""

    key: str
    read: Read
    count: FetchCount

    def __call__(self, source: Source, ahead: ReadAhead) -> StoredChunks | None:
        worker = current_worker()
        # A task of the user's may compute a graph of its own, and must keep its thread.
        if worker is None or not str(worker.get_current_task()).startswith(self.key):
            return ahead.take(self.key, partial(self.pending, source))
        fetch, most = self.pending(source), math.inf
        if fetch.size >= _HEAVY_BYTES:
            # Chunks are decoded where they were fetched, so the first worker to start must leave
            # the others their shares. The last fetches of a share keep their threads.
            most = self.count.total * _share(ahead, worker) - worker.state.nthreads
        with ahead.room_for(fetch, most) as room:
            if room:
                with suppress(AttributeError):  # in an executor other than the worker's own
                    sys.modules["distributed"].secede()
            return fetch.run()

    def pending(self, source: Source) -> PendingFetch:
        return PendingFetch(source.array, self.read.selection)

    def __dask_tokenize__(self) -> object:
        return self.key


@lru_cache(1)
def _share(computation: ReadAhead, worker: Any) -> float:
    """The worker's part of the cluster's threads, which is asked once for each computation."""
    own: int = worker.state.nthreads
    return own / max(own, cluster_threads(worker))


class _NewReadAhead(DataNode):
    """Gives each computation a `ReadAhead` of its own. As a task, that all reads depend on, it
    would change the order in which Dask runs them."""

    __slots__ = ()

    def __call__(self, values: Any = ()) -> ReadAhead:
        tasks = tasks_being_loaded()
        return ReadAhead(
            (task.func.key, partial(task.func.pending, source.value))
            for task in tasks.values()
            if isinstance(task, UnfusedTask)
            and isinstance(task.func, FetchForRead)
            and isinstance(source := tasks.get(task.args[0].key), DataNode)
        )

    def __reduce__(self) -> Any:
        return _NewReadAhead, (self.key, None)

    def copy(self) -> _NewReadAhead:
        return self.substitute({})

    def substitute(self, subs: Any, key: Key | None = None) -> _NewReadAhead:
        return _NewReadAhead(key or self.key, None)
