"""Count the work that a piece of code causes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from xr_backend.graph.cluster import tallies
from xr_backend.runtime import tally


class Counters:
    """What has happened since `counters()` was entered; after it is left, what happened in it."""

    def __init__(self) -> None:
        self._start = tallies()
        self._final: dict[str, int] | None = None

    @property
    def requests(self) -> int:
        """Reads of a file, and requests to a server."""
        return self._totals()["requests"]

    @property
    def bytes_read(self) -> int:
        """Stored bytes that those returned."""
        return self._totals()["bytes_read"]

    @property
    def chunks_decoded(self) -> int:
        return self._totals()["chunks_decoded"]

    @property
    def uploads(self) -> int:
        """Copies that xr_backend made from the host to a device."""
        return self._totals()["uploads"]

    @property
    def downloads(self) -> int:
        """Copies that xr_backend made from a device to the host."""
        return self._totals()["downloads"]

    def __repr__(self) -> str:
        return f"Counters({', '.join(f'{name}={n}' for name, n in self._totals().items())})"

    def _totals(self) -> dict[str, int]:
        if self._final is not None:
            return self._final
        now = tallies()
        return {
            name: sum(
                totals[name] - self._start.get(p, {}).get(name, 0) for p, totals in now.items()
            )
            for name in tally.NAMES
        }


@contextmanager
def counters() -> Iterator[Counters]:
    """Count the work of every thread of this process, and of the workers of its Dask clusters.

    A worker that dies, or whose client closes, before the block ends takes its counts with it.
    """
    counted = Counters()
    try:
        yield counted
    finally:
        counted._final = counted._totals()
