"""Time each contender of a row, every time in a fresh process, and check its result."""

from __future__ import annotations

import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

import xr_backend as xb

from .readers import IMPORTS, ORACLE, OURS, READERS, warm_up
from .row import LIMIT
from .rows import ROWS
from .server import serve
from .stores import WARMUP

LATENCY = 0.03  # seconds per request, about that of an object store in the same region


@dataclass
class Timing:
    seconds: float
    peak_mb: float
    requests: int = 0
    fetched_mb: float = 0.0
    chunks_decoded: int | None = None  # known only for ours


@dataclass
class Outcome:
    """Each contender's best timing on one row, or why it has none."""

    timings: dict[str, Timing] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)

    @property
    def lead(self) -> float | None:
        """The fastest peer's time over ours."""
        peers = [t.seconds for name, t in self.timings.items() if name not in (OURS, LIMIT)]
        return min(peers) / self.timings[OURS].seconds if peers and OURS in self.timings else None

    @property
    def over_limit(self) -> float | None:
        if OURS in self.timings and LIMIT in self.timings:
            return self.timings[OURS].seconds / self.timings[LIMIT].seconds
        return None

    def worth_timing(self, contender: str) -> bool:
        """Not after a fault, nor a peer so far behind that noise cannot matter."""
        if contender in self.faults:
            return False
        if contender in (OURS, LIMIT) or contender not in self.timings:
            return True
        fastest = min(t.seconds for name, t in self.timings.items() if name != LIMIT)
        return self.timings[contender].seconds <= 1 + 3 * fastest

    def record(self, contender: str, timing: Timing) -> None:
        earlier = self.timings.get(contender)
        if earlier is None or timing.seconds < earlier.seconds:
            self.timings[contender] = timing

    def disqualify(self, contender: str, fault: str) -> None:
        self.timings.pop(contender, None)
        self.faults[contender] = fault


def peak_bytes() -> int:
    """On Linux, `ru_maxrss` of a spawned process counts its parent's peak too."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def time_once(
    name: str, contender: str, url: str, warmup: str, scratch: str, needed_mb: float
) -> tuple[Timing, np.ndarray | None]:
    """It first touches as much memory as it `needed` before. A virtual machine gives free memory
    back to its host, and whoever touches that next may wait longer than the work takes."""
    warnings.simplefilter("ignore")
    tempfile.tempdir = scratch
    row = ROWS[name]
    with row.setting(contender, warmup):
        if contender in READERS or contender in row.cores:
            warm_up(OURS if contender in row.cores else contender, warmup, {})
        work = row.contenders[contender](url)
        np.ones(int(1.25e6 * needed_mb), np.uint8)
        with suppress(OSError):  # Linux can forget the peak of the set-up
            Path("/proc/self/clear_refs").write_text("5")
        resident = psutil.Process().memory_info().rss
        with xb.counters() if contender == OURS else nullcontext() as counted:
            start = time.perf_counter()
            result = work()
            seconds = time.perf_counter() - start
        peak = peak_bytes() - resident
    timing = Timing(seconds, max(peak, 0) / 1e6, chunks_decoded=counted and counted.chunks_decoded)
    return timing, None if contender == LIMIT else row.evidence(result)


@contextmanager
def fresh_process(cores: int | None) -> Iterator[ProcessPoolExecutor]:
    """Libraries count the cores as they are imported, so one with fewer imports them anew."""
    if cores is None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, *IMPORTS])
        with ProcessPoolExecutor(1, context) as process:
            yield process
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield process
    finally:
        os.sched_setaffinity(0, allowed)


def agree(actual: np.ndarray, expected: np.ndarray) -> bool:
    return actual.shape == expected.shape and np.allclose(
        actual, expected, rtol=1e-5, atol=0, equal_nan=True
    )


def measure(name: str, contenders: list[str], data: Path, repeats: int) -> Outcome:
    """The contenders take turns, to share the machine's noise. The oracle goes first."""
    row = ROWS[name]
    store, warmup = row.store.ensure(data), str(WARMUP.ensure(data))
    turns = sorted(contenders, key=lambda c: (c == LIMIT, c == OURS, c != ORACLE))
    outcome, expected = Outcome(), None
    with serve(data, LATENCY) as server:
        url = f"{server.url}/{store.name}" if row.remote else str(store)
        for contender in filter(outcome.worth_timing, turns * repeats):
            server.served.clear()
            needed = outcome.timings.get(contender, Timing(0, 0)).peak_mb
            try:
                with (
                    tempfile.TemporaryDirectory(dir=data) as scratch,
                    fresh_process(row.cores.get(contender)) as process,
                ):
                    call = process.submit(time_once, name, contender, url, warmup, scratch, needed)
                    timing, evidence = call.result()
            except Exception as error:  # that a peer cannot do the job is a result too
                outcome.disqualify(contender, "fails")
                print(f"{name}: {contender}: {error!r:.300}", file=sys.stderr)
                continue
            timing.requests = len(server.served)
            timing.fetched_mb = sum(size for _, size in server.served) / 1e6
            expected = evidence if expected is None else expected
            if evidence is None or agree(evidence, expected):
                outcome.record(contender, timing)
            else:
                outcome.disqualify(contender, "differs")
    return outcome
