"""The insides of Dask's local schedulers."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any


def callbacks_with(posttask: Callable[..., None]) -> list[Any]:
    """For `compute(callbacks=)`: the process's own callbacks, and this one for that call alone.

    This can go when that keyword takes a `Callback`, and adds it to those that are active.
    https://github.com/dask/dask/blob/main/dask/callbacks.py
    """
    from dask.callbacks import Callback

    return [*Callback.active, Callback(posttask=posttask)._callback]


def tasks_being_loaded() -> dict[Any, Any]:
    """For a `DataNode` that is asked for its value: the tasks that a local scheduler is about to
    run, in its order. Empty on a cluster. Only when requests are made rests on this.

    It reads the scheduler's frame. This can go when a graph can carry a callback of its own.
    https://github.com/dask/dask/blob/main/dask/local.py (`start_state_from_dask`)
    """
    from xr_backend.compat.dask_tasks import needed_tasks

    frame = sys._getframe(2)
    if frame.f_code.co_name != "start_state_from_dask":
        return {}
    match dict(frame.f_locals):
        case {"dsk": graph, "keys": keys, "sortkey": order}:
            tasks = needed_tasks(graph, set(keys))
            return {key: tasks[key] for key in sorted(tasks, key=order)}
    return {}


def thread_pool(size: int) -> Executor:
    """A pool like the threaded scheduler's own, whose tasks see the caller's context variables.

    This can go when that scheduler passes the context on to any pool.
    https://github.com/dask/dask/blob/main/dask/threaded.py
    """
    from dask.threaded import ContextAwareThreadPoolExecutor

    return ContextAwareThreadPoolExecutor(size)


def restart_threads_after_fork() -> None:
    """In a forked child, the threaded scheduler would wait on threads that were left behind.

    This can go when Dask does so itself.
    https://github.com/dask/dask/blob/main/dask/threaded.py
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forget_thread_pools)


def _forget_thread_pools() -> None:
    threaded: Any = sys.modules.get("dask.threaded")
    if hasattr(threaded, "default_pool"):
        threaded.default_pool, threaded.pools_lock = None, threading.Lock()
        threaded.pools.clear()
