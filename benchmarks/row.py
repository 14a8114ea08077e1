"""A row of the table: one piece of work on one store, and each contender's way to do it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
    on_request: bool = False  # so slow or large that it runs only when --only asks for it


def reading(
    store: Store,
    job: Callable[[xr.Dataset], np.ndarray],
    *,
    dask: bool,
    limit: Contender | None = None,
    remote: bool = False,
) -> Row:
    """The row in which every reader opens ``store`` and does the same ``job``."""

    def contender(reader: Reader) -> Contender:
        return lambda url: lambda: job(reader(url, {} if dask else None))

    contenders = {name: contender(reader) for name, reader in READERS.items()}
    return Row(store, contenders | ({LIMIT: limit} if limit else {}), remote)
