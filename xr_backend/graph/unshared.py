"""Reading just the wanted values, where nothing else would use the rest.

A read covers whole chunks so that selections can share it. Dask's local schedulers show a callback
the whole graph, and so which reads are not shared after all. Each of those is put off until its one
user says what it wants of it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from dask.callbacks import Callback
from dask.typing import Key

from xr_backend.graph.tasks import PutOff, Read, ReadTask
from xr_backend.read.source import Source
from xr_backend.runtime.threads import CORES


def watch() -> None:
    """Put off the unshared reads of the computations that follow."""
    _CALLBACK.register()


def _put_off(tasks: dict[Key, Any], state: dict[str, Any]) -> None:
    users: dict[Key, Key] = {}
    for key in state["ready"]:
        task = tasks[key]
        if isinstance(task, ReadTask) and type(task.func) is Read and task.func.gathered_once:
            source = state["cache"].get(task.args[0].key)
            local = isinstance(source, Source) and not source.array.store.remote
            if local and len(state["dependents"][key]) == 1:
                (users[key],) = state["dependents"][key]
    count = len(set(users.values()))
    if count >= min(CORES, len(users)):  # else too few tasks would do all the decoding
        for key in users:
            read = replace(tasks[key].func, among=count)
            tasks[key] = ReadTask(key, partial(PutOff, read), *tasks[key].args)


_CALLBACK = Callback(start_state=_put_off)
