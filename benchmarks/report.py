"""The results as a table and as JSON."""

from __future__ import annotations

import datetime
import importlib.metadata
import platform
import re
import statistics
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT

from .measure import Outcome
from .readers import OURS
from .row import LIMIT
from .rows import growth, rechunk, scale

Table = dict[str, Outcome]
PACKAGES = [OURS, "xarray", "dask", "zarr", "zarrs", "tensorstore", "rustytree-xarray", "cubed"]
PACKAGES += ["dask-array", "flox", "icechunk", "netCDF4", "h5netcdf"]


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{CPU_COUNT} cores of {processor}, Python {platform.python_version()}"


def heading(columns: list[str]) -> str:
    cells = "".join(f"{column:>15}" for column in columns)
    return f"{'':25}{cells}{'lead':>7}{LIMIT:>9}{'ours/limit':>11}"


def line(name: str, outcome: Outcome, columns: list[str]) -> str:
    def cell(contender: str) -> str:
        if timing := outcome.timings.get(contender):
            return f"{timing.seconds:.3f}s {timing.peak_mb:4.0f}MB"
        return outcome.faults.get(contender, "-")

    def ratio(value: float | None) -> str:
        return "-" if value is None else f"{value:.2f}"

    cells = "".join(f"{cell(column):>15}" for column in columns)
    limit = cell(LIMIT).split()[0]
    return f"{name:25}{cells}{ratio(outcome.lead):>7}{limit:>9}{ratio(outcome.over_limit):>11}"


def leads(table: Table) -> dict[str, float]:
    return {name: outcome.lead for name, outcome in table.items() if outcome.lead}


def summary(table: Table) -> Iterator[str]:
    """The lead for each kind of row and for all of them, and the cost of scale."""
    every = leads(table)
    kinds = list(dict.fromkeys(name.partition("-")[0] + "-" for name in every))
    for kind in [*kinds, ""] if len(kinds) > 1 else kinds:
        some = {name: lead for name, lead in every.items() if name.startswith(kind)}
        worst = min(some, key=some.__getitem__)
        yield (
            f"{kind or 'all':9}lead over the fastest peer: geometric mean "
            f"{statistics.geometric_mean(some.values()):.2f}, least {some[worst]:.2f} ({worst})"
        )
    ours = {name: table[name].timings[OURS] for name in table if OURS in table[name].timings}
    yield from _growth(table)
    if baseline := ours.pop(scale.BASELINE, None):
        for name in filter(ours.__contains__, scale.ROWS):
            yield (
                f"{name}: {ours[name].seconds / baseline.seconds:.2f} times the time of "
                f"{scale.BASELINE}, in {ours[name].peak_mb:.0f} MB"
            )
    for name in filter(ours.__contains__, rechunk.ROWS):
        yield (
            f"{name}: decoded {rechunk.times_decoded(name, ours[name].chunks_decoded):.2f} times "
            f"the data, in {ours[name].peak_mb * 1e6 / rechunk.BUDGET:.2f} times the budget"
        )
    if {rechunk.SMALL, rechunk.LARGE} <= ours.keys():
        growth = ours[rechunk.LARGE].seconds / ours[rechunk.SMALL].seconds
        yield f"{rechunk.LARGE}: {growth:.2f} times the time of {rechunk.SMALL}"


def _growth(table: Table) -> Iterator[str]:
    for name in filter(table.__contains__, growth.ROWS):
        timings, base = table[name].timings, table.get(name.partition("-")[2], Outcome()).timings
        if growth.ROWS[name].cores and timings:
            (fewest, first), *others = timings.items()
            for label, timing in others:
                ratio = first.seconds / timing.seconds
                yield f"{name}: on {label}, {ratio:.2f} times as fast as on {fewest}"
        elif OURS in timings and OURS in base:
            large, small = timings[OURS], base[OURS]
            yield (
                f"{name}: {large.seconds / small.seconds:.1f} times the time of a tenth, "
                f"in {large.peak_mb:.0f} MB against {small.peak_mb:.0f}"
            )


def document(table: Table) -> dict[str, Any]:
    """Every figure and where it was measured, ready for JSON."""
    installed = {name: importlib.metadata.distributions(name=name) for name in PACKAGES}
    return {
        "date": datetime.date.today().isoformat(),
        "machine": machine(),
        "versions": {name: one.version for name, found in installed.items() for one in found},
        "rows": {
            name: asdict(outcome) | {"lead": outcome.lead, "over_limit": outcome.over_limit}
            for name, outcome in table.items()
        },
    }
