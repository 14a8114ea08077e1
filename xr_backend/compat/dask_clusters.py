"""The clusters that this process is connected to."""

from __future__ import annotations

import sys
from typing import Any


def running_clients() -> list[Any]:
    """Every client that can be asked something now, be it the default one or not.

    This can go when distributed lists its clients in public.
    https://github.com/dask/distributed/blob/main/distributed/client.py
    """
    distributed = sys.modules.get("distributed")
    clients = list(distributed.Client._instances) if distributed else []
    return [each for each in clients if each.status == "running" and not each.asynchronous]


def cluster_threads(worker: Any) -> int:
    """The threads of all running workers, as a task of this one asks the scheduler.

    This can go when a task can learn that without a client, which would become the default one.
    https://github.com/dask/distributed/blob/main/distributed/scheduler.py
    """
    from distributed.utils import sync

    return sum(sync(worker.loop, worker.scheduler.ncores_running).values())  # type: ignore[no-untyped-call]
