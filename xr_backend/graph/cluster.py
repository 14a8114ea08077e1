"""The tallies of this process and of its clusters' workers."""

from __future__ import annotations

from xr_backend.compat.dask_clusters import running_clients
from xr_backend.runtime import tally


def tallies() -> dict[str, dict[str, int]]:
    """The totals of each process that answers, by its name. Workers that share one count once."""
    found = dict([tally.snapshot()])
    for client in running_clients():
        found.update(client.run(tally.snapshot, on_error="ignore").values())
    return found
