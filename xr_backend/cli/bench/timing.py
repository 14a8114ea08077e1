"""Timing one workload in one way."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import xarray as xr

from xr_backend.cli.bench import page_cache
from xr_backend.cli.bench.subject import OURS, Subject, lazy_result
from xr_backend.memory.cuda import load_cupy
from xr_backend.runtime import cache

CEILING = "ceiling"


@dataclass(frozen=True)
class Way:
    reader: str  # an engine, or CEILING
    io: str | None = None
    on: str | None = None  # "inline", "cluster" or "gpu"


@dataclass(frozen=True)
class Timing:
    seconds: float
    evicted: bool | None = None  # for a cold run, whether the files were seen to leave the cache


def measure(subject: Subject, workload: str, way: Way, state: str | None, client: Any) -> Timing:
    """One run, with the files in this `state`, "cold" or "warm". Opening is not timed."""
    files = subject.files(workload)
    if way.reader == CEILING:
        work: Callable[[], object] = lambda: page_cache.read_through(files)  # noqa: E731
    else:
        field = _open(subject, workload, way)[: subject.frames]
        work = lambda: _compute(field, workload, way, client)  # noqa: E731
        _forget()
        if way.on == "cluster":
            client.run(_forget)
    evicted = page_cache.evict(files) if state == "cold" else None
    if state == "warm":
        page_cache.read_through(files)
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    del result
    return Timing(seconds, evicted)


def rehearse(subject: Subject, workload: str, way: Way, client: Any) -> None:
    """Do the work on one value, so that imports and compiling are not timed."""
    if way.reader != CEILING:
        field = _open(subject, workload, way)
        corner = field[(slice(1),) * field.ndim]
        if way.on == "cluster":
            client.run(_compute, corner, workload, Way(way.reader), None)
        _compute(corner, workload, way, client)


@contextmanager
def local_cluster() -> Iterator[Any]:
    """A client of worker processes on this machine, which listen on loopback only."""
    from distributed import Client, LocalCluster

    loopback = "127.0.0.1:0"
    with (
        LocalCluster(
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address=loopback,
            scheduler_kwargs={"dashboard": False, "dashboard_address": loopback},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _open(subject: Subject, workload: str, way: Way) -> xr.DataArray:
    """An inline read needs no Dask, and is faster without it."""
    options: dict[str, Any] = {}
    if way.reader == OURS:
        prototype = "cupy" if way.on == "gpu" else "numpy"
        options = {"io": way.io, "prototype": prototype, "chunk_cache": 0}
    return subject.open(way.reader, dask=way.on == "cluster" or workload == "masked-sum", **options)


def _compute(field: xr.DataArray, workload: str, way: Way, client: Any) -> object:
    """The result stays where it is made: in the workers, or on the device."""
    lazy = lazy_result(field, workload, way.reader).variable
    if way.on == "cluster":
        from distributed import futures_of, wait

        result = client.persist(lazy.data)
        wait(futures := futures_of(result))
        client.gather([future for future in futures if future.status != "finished"])  # raises
        return result
    result = lazy.compute(scheduler="threads")
    if way.on == "gpu":
        load_cupy().cuda.get_current_stream().synchronize()
    return result if way.on else None


def _forget() -> None:
    cache.INDEXES.clear()
