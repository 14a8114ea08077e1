"""A row of the table: one piece of work on one store, and each contender's way to do it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from .readers import READERS, Reader
from .stores import Store

LIMIT = "limit"  # the one contender that is no reader, and whose result is not checked

# Given the store's URL, a contender does its untimed set-up and returns the call to time.
# It runs in a process of its own, and what it makes with `tempfile` is removed afterwards.
Contender = Callable[[str], Callable[[], Any]]


def sample(result: np.ndarray) -> np.ndarray:
    """The shape, the item size and about 200,000 evenly spread values."""
    values = result.ravel()[:: max(1, result.size // 200_003) | 1]
    return np.concatenate([result.shape, [result.itemsize], values.astype("float64")])


@dataclass(frozen=True)
class Row:
    store: Store
    contenders: Mapping[str, Contender]  # by name: OURS, LIMIT, a reader or any other peer
    remote: bool = False  # read over HTTP
    # Untimed: turns what the timed call returned into numbers that must match the oracle's.
    # The oracle is zarr-python, or in a row without it the first peer.
    evidence: Callable[[Any], np.ndarray] = sample
    on_request: bool = False  # so slow or large that it runs only with --all, or if --only names it
    # Given a contender's name and a tiny store's URL: what it runs in, such as a cluster.
    setting: Callable[[str, str], AbstractContextManager[Any]] = lambda *_: nullcontext()
    cores: Mapping[str, int] = field(default_factory=dict)  # for contenders that get only so many


def reading(
    store: Store,
    job: Callable[[xr.Dataset], np.ndarray],
    *,
    dask: bool,
    limit: Contender | None = None,
    remote: bool = False,
    readers: Iterable[str] = READERS,
) -> Row:
    """The row in which every reader opens ``store`` and does the same ``job``."""

    def contender(reader: Reader) -> Contender:
        return lambda url: lambda: job(reader(url, {} if dask else None))

    contenders = {
        name: contender(READERS[name]) for name in readers if dask or name != "dask-array"
    }
    return Row(store, contenders | ({LIMIT: limit} if limit else {}), remote)
