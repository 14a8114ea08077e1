"""Count the work that a piece of code causes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from xr_backend.graph.cluster import tallies
from xr_backend.runtime import tally


class Counters:
    """The counts that `counters` gives. They grow during its `with` block, and then stay fixed.

    Examples
    --------
    >>> import xr_backend as xb
    >>> t2m = xb.open_zarr("era.zarr").t2m
    >>> with xb.counters() as work:
    ...     first = t2m[0].compute()
    >>> work.requests > 0, work.uploads
    (True, 0)
    """

    def __init__(self) -> None:
        self._start = tallies()
        self._final: dict[str, int] | None = None

    @property
    def requests(self) -> int:
        """The number of reads of a file, and of requests to a server."""
        return self._totals()["requests"]

    @property
    def bytes_read(self) -> int:
        """The bytes that were read, as they are stored."""
        return self._totals()["bytes_read"]

    @property
    def chunks_decoded(self) -> int:
        """The number of chunks that were decoded."""
        return self._totals()["chunks_decoded"]

    @property
    def uploads(self) -> int:
        """The number of copies that xr_backend made from the host to a GPU."""
        return self._totals()["uploads"]

    @property
    def downloads(self) -> int:
        """The number of copies that xr_backend made from a GPU to the host."""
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
    """Count what xr_backend reads, decodes and copies during a `with` block.

    It covers every thread of this process, and the workers of its Dask clusters. A worker's counts
    are lost if it dies, or if its client closes, before the block ends.

    Yields
    ------
    Counters
        With `requests`, `bytes_read`, `chunks_decoded`, `uploads` and `downloads`.

    See Also
    --------
    explain : Tells the cost beforehand.

    Examples
    --------
    >>> import xr_backend as xb
    >>> t2m = xb.open_zarr("era.zarr").t2m
    >>> with xb.counters() as work:
    ...     point = t2m[0, 0, 0].compute()
    >>> work.chunks_decoded
    1
    """
    counted = Counters()
    try:
        yield counted
    finally:
        counted._final = counted._totals()
