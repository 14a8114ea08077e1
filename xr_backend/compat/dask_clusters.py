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
