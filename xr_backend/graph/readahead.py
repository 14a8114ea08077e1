"""Keeping many requests in flight under Dask's local schedulers.

These run as many tasks as there are cores, so that is how many blocks would be on their way from a
server. But they tell a callback in what order they will start the tasks. So each read, as it
starts, has the bytes of the next few fetched.
"""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from dask.callbacks import Callback
from dask.typing import Key

from xr_backend.catalog.stored import StoredArray
from xr_backend.graph.tasks import Read, ReadTask
from xr_backend.memory.prototype import BuiltinPrototype
from xr_backend.read.fetch.ahead import fetch_ahead
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source


def watch(source: Source) -> None:
    """Read ahead in the computations that follow, if that serves this source."""
    if _suits(source):
        _CALLBACK.register()


def _suits(source: Source) -> bool:
    """A chunk cache may hold the chunks already, and a user's prototype allocates the buffers."""
    array, ours = source.array, isinstance(source.prototype, BuiltinPrototype)
    return array.store.remote and ours and not array.options.chunk_cache


class _Queue:
    """One computation's reads. Those fetched and not started stay within the remote settings."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[Key, Read, Source]] = deque()
        self._started: set[Key] = set()
        self._fetching: dict[Key, tuple[Future[StoredArray], int]] = {}
        self._lock = threading.Lock()

    def start(self, key: Key, source: Source) -> Source:
        """The source to read this key from."""
        with self._lock:
            self._started.add(key)
            future, _ = self._fetching.pop(key, (None, 0))
            while self.waiting and self._fetch_next():
                self.waiting.popleft()
        return source if future is None else replace(source, array=future.result())

    def _fetch_next(self) -> bool:
        """Whether the first in line is dealt with."""
        key, read, source = self.waiting[0]
        array = source.array
        if key in self._started:
            return True
        if len(self._fetching) >= array.options.remote.concurrency:
            return False
        plan = Plan.of(array.meta, read.selection.groups)
        size = plan.decoded_items * array.meta.dtype.itemsize
        held = sum(size for _, size in self._fetching.values())
        if 2 * (held + size) > array.options.remote.memory_bytes:
            return not held  # one that is too large by itself fetches as it goes
        future: Future[StoredArray] = Future()
        threading.Thread(target=_fetch, args=(future, array, plan), daemon=True).start()
        self._fetching[key] = future, size
        return True


def _fetch(future: Future[StoredArray], array: StoredArray, plan: Plan) -> None:
    try:
        future.set_result(fetch_ahead(array, plan))
    except BaseException as error:
        future.set_exception(error)


@dataclass(frozen=True, eq=False)
class _Queued:
    read: Read
    key: Key
    queue: _Queue

    def __call__(self, source: Source) -> Any:
        return self.read(self.queue.start(self.key, source))

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process it is the plain read."""
        return Read, (self.read.segments, self.read.among)


def _enqueue(tasks: dict[Key, Any], state: dict[str, Any]) -> None:
    queue = _Queue()
    for key in reversed(state["ready"]):
        task = tasks[key]
        if isinstance(task, ReadTask) and type(task.func) is Read:
            source = state["cache"].get(task.args[0].key)
            if isinstance(source, Source) and _suits(source):
                queue.waiting.append((key, task.func, source))
                tasks[key] = ReadTask(key, _Queued(task.func, key, queue), *task.args)


_CALLBACK = Callback(start_state=_enqueue)
