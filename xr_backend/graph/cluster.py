"""The tallies of this process and of its clusters' workers."""

from __future__ import annotations

import sys

from xr_backend.runtime import tally


def tallies() -> dict[str, dict[str, int]]:
    """The totals of each process that answers, by its name. Workers that share one count once."""
    found = dict([tally.snapshot()])
    distributed = sys.modules.get("distributed")
    for client in list(distributed.Client._instances) if distributed else ():
        if client.status == "running" and not client.asynchronous:
            found.update(client.run(tally.snapshot, on_error="ignore").values())
    return found
