"""The command's arguments, and the runs that they ask for."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from contextlib import nullcontext
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from xr_backend.api.progress import progress_bar
from xr_backend.cli.arguments import add_store_arguments
from xr_backend.cli.bench import page_cache, report
from xr_backend.cli.bench.subject import OURS, STEPS, ZARR, Subject
from xr_backend.cli.bench.timing import CEILING, Timing, Way, local_cluster, measure, rehearse
from xr_backend.kernels import native
from xr_backend.memory.cuda import device_count
from xr_backend.stores.resolve import check_storage_options

Run = tuple[str, str | None, Way]  # a workload, the state of the cache, and a way

_CHOICES = {
    "workloads": (list(STEPS), "what to do"),
    "cache": (["cold", "warm"], "the state of the page cache"),
    "io": (["buffered", "mmap", "direct"], "how to read local files"),
    "on": (["inline", "cluster", "gpu"], "where to run"),
    "engines": ([OURS, ZARR], "what to read with"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(parser)
    add = parser.add_argument
    add("--variable", metavar="NAME", help="the one to measure (default: the largest)")
    size = "use the first frames, up to this much once decoded (default: 1GB)"
    add("--max-bytes", type=parse_bytes, default="1GB", metavar="SIZE", help=size)
    add("--repeats", type=int, default=2, metavar="N", help="the best run counts (default: 2)")
    for name, (choices, meaning) in _CHOICES.items():
        add(f"--{name}", nargs="+", choices=choices, default=choices, help=f"{meaning} (all)")
    add("--json", action="store_true", help="print JSON, for programs")
    add("--plot", type=Path, metavar="FILE", help="draw a chart; needs matplotlib")


def run(args: argparse.Namespace) -> int:
    check_storage_options(args.store, args.storage_options, "--storage-options")
    if args.repeats < 1:
        raise ValueError(f"--repeats must be 1 or more, not {args.repeats}.")
    if args.plot:
        report.check_drawable(args.plot)
    keywords = {"group": args.group or None, "storage_options": args.storage_options}
    subject = Subject.find(args.store, args.variable, args.max_bytes, **keywords)

    notes: list[str] = []
    ways, states = list(_ways(subject, args, notes)), _states(subject, args.cache, notes)
    if not (states and any(way.reader != CEILING for way in ways)):
        raise ValueError(" ".join(["There is nothing to measure.", *notes]))
    timings = _time(subject, list(product(args.workloads, states, ways)), args.repeats, notes)

    document = {
        "store": subject.array.store.name,
        "variable": subject.name,
        "shape": subject.shape("full-read"),
        "dtype": str(subject.array.meta.dtype),
        "cores": CPU_COUNT,
        "kernels": native.describe(subject.array.options),
        "repeats": args.repeats,
        "runs": [_described(subject, each, timings) for each in timings],
        "notes": notes,
    }
    if args.json:
        print(json.dumps(document, indent=2))
    else:
        report.show(document)
    if args.plot:
        report.draw(document, args.plot)
    return 0


def _ways(subject: Subject, args: argparse.Namespace, notes: list[str]) -> Iterator[Way]:
    engines, places = list(args.engines), list(args.on)
    if ZARR in engines and not find_spec("zarr"):
        engines.remove(ZARR)
        notes.append("zarr-python is not installed, so it is left out.")
    if ZARR in engines and subject.array.meta.in_one_object:
        engines.remove(ZARR)
        notes.append("zarr-python does not read this format, so it is left out.")
    if "cluster" in places and not find_spec("distributed"):
        places.remove("cluster")
        notes.append("The cluster is left out. For it: pip install distributed")
    if "gpu" in places and not device_count():
        places.remove("gpu")
        notes.append("There is no GPU that CuPy can use.")
    if subject.is_local:
        yield Way(CEILING)
    for place in places:
        if OURS in engines:
            yield from (Way(OURS, io, place) for io in (args.io if subject.is_local else [None]))
        if ZARR in engines and place != "gpu":
            yield Way(ZARR, None, place)


def _states(subject: Subject, asked: list[str], notes: list[str]) -> list[str | None]:
    if not subject.is_local:
        notes.append("The ceiling, the page cache and the I/O modes apply only to local folders.")
        return [None]
    evicted = page_cache.evict(subject.files("full-read")) if "cold" in asked else True
    if evicted is False:
        notes.append("The files do not leave the page cache here, so there are no cold runs.")
        return [state for state in asked if state != "cold"]
    if evicted is None:
        notes.append("The system does not say whether the files left the page cache.")
    return list(asked)


def _time(subject: Subject, runs: list[Run], repeats: int, notes: list[str]) -> dict[Run, Timing]:
    """The best timing of each run. Ways take turns, so that they share the machine's noise.

    A cluster is never idle, so it starts only when the other ways are done.
    """
    best: dict[Run, Timing] = {}
    failed: set[Way] = set()
    done = 0
    with progress_bar("Measuring") as advance:
        for on_cluster in (False, True):
            some = [each for each in runs if (each[2].on == "cluster") == on_cluster]
            with local_cluster() if on_cluster and some else nullcontext() as client:
                for workload, state, way in some * repeats:
                    advance(done, len(runs) * repeats)
                    done += 1
                    key = workload, state, way
                    try:
                        if way in failed:
                            continue
                        if key not in best:
                            rehearse(subject, workload, way, client)
                        timing = measure(subject, workload, way, state, client)
                    except Exception as error:
                        if way.reader != ZARR:
                            raise
                        failed.add(way)
                        notes.append(f"zarr-python failed ({way.on}): {type(error).__name__}.")
                        continue
                    best[key] = min(best.get(key, timing), timing, key=_rank)
    if any(timing.evicted is False for timing in best.values()):
        notes.append("* Some of the files stayed in the page cache.")
    return {each: best[each] for each in runs if each in best}


def _rank(timing: Timing) -> tuple[bool, float]:
    return timing.evicted is False, timing.seconds


def _described(subject: Subject, run: Run, timings: dict[Run, Timing]) -> dict[str, Any]:
    workload, state, way = run
    timing = timings[run]

    def beside(other: Way) -> float | None:
        theirs = timings.get((workload, state, other))
        return None if theirs is None else theirs.seconds / timing.seconds

    return {
        "workload": workload,
        "cache": state,
        "reader": way.reader,
        "io": way.io,
        "on": way.on,
        "seconds": timing.seconds,
        "bytes": subject.nbytes(workload),
        "evicted": timing.evicted,
        "of_ceiling": beside(Way(CEILING)),
        "over_zarr": beside(Way(ZARR, None, "cluster" if way.on == "cluster" else "inline")),
    }
