"""The same reads on two worker processes of one thread each. Memory is the client's alone."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import xarray as xr
from distributed import Client

from ..readers import OURS, warm_up
from ..row import Row, reading
from ..stores import STORES, Store
from .analyses import MAPS
from .reads import stations, time_mean

READERS = [OURS, "zarr", "zarr-fused", "zarrs", "tensorstore"]  # those that work on a cluster


@contextmanager
def workers(reader: str, warmup: str) -> Iterator[None]:
    quiet = {"dashboard_address": None, "silence_logs": logging.CRITICAL}
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", **quiet) as client:
        client.run(warm_up, reader, warmup, None)
        yield


def row(store: Store, job: Callable[[xr.Dataset], np.ndarray], *, remote: bool = False) -> Row:
    return replace(reading(store, job, dask=True, remote=remote, readers=READERS), setting=workers)


ROWS = {
    "cluster-mean": row(STORES["zstd"], time_mean),
    "cluster-maps": row(MAPS, time_mean),
    "cluster-stations": row(STORES["zstd"], lambda ds: stations(ds).values),
    "cluster-http-mean": row(STORES["packed"], time_mean, remote=True),
}
