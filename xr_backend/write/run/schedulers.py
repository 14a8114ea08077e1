"""Running passes on Dask's threads or a cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from typing import Any

import dask
import dask.local
import dask.threaded
from dask.base import get_scheduler

from xr_backend.compat.dask_schedulers import callbacks_with, thread_pool
from xr_backend.runtime.threads import CORES

Tick = Callable[[int], None]
"""Takes the number of blocks that are done."""

# On a worker, the first thread to ask makes a client, and Dask fails any other that asks meanwhile.
_asking = threading.Lock()


class Scheduler:
    def __init__(self, keywords: Mapping[str, Any]) -> None:
        self._keywords = dict(keywords)
        with _asking:
            self._get = get_scheduler(scheduler=keywords.get("scheduler")) or dask.threaded.get

    @property
    def is_local(self) -> bool:
        """Whether tasks run in this process."""
        return self._get in (dask.threaded.get, dask.local.get_sync)

    def run(self, arrays: Sequence[Any], most: int | None, tick: Tick | None) -> list:
        """Every block's value. `most` bounds the threads."""
        results: list[Any] = []
        for package in dict.fromkeys(type(array).__module__ for array in arrays):
            alike = [array for array in arrays if type(array).__module__ == package]
            for values in self._compute(alike, most, tick):
                results += list(values.flat)
        return results

    def _compute(self, arrays: list[Any], most: int | None, tick: Tick | None) -> Any:
        keywords, client = dict(self._keywords), getattr(self._get, "__self__", None)
        if tick is not None and client is not None:
            return _watch(client, arrays, tick)
        if tick is not None:
            names, done = {array.name for array in arrays}, count(1)

            def after(key: Any, *_: Any) -> None:
                if isinstance(key, tuple) and key[0] in names:
                    tick(next(done))

            keywords["callbacks"] = callbacks_with(posttask=after)
        with ExitStack() as stack:
            if self._get is dask.threaded.get and not dask.config.get("pool", None):
                # With a pool of its own, a write that fails has stopped before that shows.
                size = keywords.pop("num_workers", None) or dask.config.get("num_workers", None)
                size = min(size or CORES, most or size or CORES)
                keywords.setdefault("pool", stack.enter_context(thread_pool(size)))
            return dask.compute(*arrays, **keywords)


def _watch(client: Any, arrays: list[Any], tick: Tick) -> Any:
    from distributed import as_completed, futures_of

    held = client.persist(arrays)
    futures = futures_of(held)
    try:
        for done, future in enumerate(as_completed(futures, loop=client.loop), 1):
            if future.status != "finished":
                future.result()
            tick(done)
        return dask.compute(*held, scheduler=client)
    finally:
        client.cancel(futures)
