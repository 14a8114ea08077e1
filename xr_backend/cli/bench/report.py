"""The results as tables and as a chart."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dask.utils import format_bytes
from rich import box
from rich.table import Table

from xr_backend.catalog.zarr.documents import Json
from xr_backend.cli.bench.subject import OURS, ZARR
from xr_backend.cli.bench.timing import CEILING
from xr_backend.cli.terminal import console, text

_COLOURS = {CEILING: "#8c8c8c", OURS: "#1f6fb2", ZARR: "#e08a1e"}


def show(document: Json) -> None:
    screen = console()
    screen.print(text(_heading(document), "bold"), soft_wrap=True)
    screen.print(text(f"Kernels: {document['kernels']}", "dim"))
    for workload, runs in _by(document["runs"], "workload").items():
        title = f"\n{workload}: {format_bytes(runs[0]['bytes'])} of values"
        table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
        table.show_edge = False
        table.add_column("cache")
        table.add_column("reader")
        for heading in ("seconds", "MB/s", "of ceiling", "vs zarr"):
            table.add_column(heading, justify="right")
        for state, some in _by(runs, "cache").items():
            for run in some:
                table.add_row(
                    (state or "-") + "*" * (run["evicted"] is False),
                    _name(run),
                    f"{run['seconds']:.3f}",
                    f"{run['bytes'] / run['seconds'] / 1e6:,.0f}",
                    _ratio(run["of_ceiling"], "{:.0%}"),
                    _ratio(run["over_zarr"] if run["reader"] == OURS else None, "{:.1f}x"),
                    style="" if run["reader"] == OURS else "dim",
                    end_section=run is some[-1],
                )
        screen.print(table)
    for note in document["notes"]:
        screen.print(text(note, "yellow"), soft_wrap=True)


def check_drawable(path: Path) -> None:
    """Refuse now what `draw` would refuse after the measurements."""
    if not find_spec("matplotlib"):
        raise ValueError("--plot needs matplotlib. Leave --plot out, or: pip install matplotlib")
    if not path.parent.is_dir():
        raise ValueError(f"There is no folder {str(path.parent)!r} for --plot. Create it.")
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix and path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"--plot cannot draw a {path.suffix!r} file. Use .png, .svg or .pdf.")


def draw(document: Json, path: Path) -> None:
    """A panel for each workload and state of the cache."""
    from matplotlib.figure import Figure

    workloads, states = _by(document["runs"], "workload"), list(_by(document["runs"], "cache"))
    names = list(dict.fromkeys(map(_name, document["runs"])))
    size = 3.5 + 3.5 * len(states), 0.6 + len(workloads) * (0.9 + 0.2 * len(names))
    figure = Figure(figsize=size, dpi=110, layout="constrained")
    grid = figure.subplots(len(workloads), len(states), sharex="row", sharey=True, squeeze=False)
    for row, (workload, runs) in zip(grid, workloads.items(), strict=True):
        for axes, state in zip(row, states, strict=True):
            some = [run for run in runs if run["cache"] == state]
            bars = axes.barh(
                [names.index(_name(run)) for run in some],
                [run["seconds"] for run in some],
                color=[_COLOURS[run["reader"]] for run in some],
            )
            labels = [f"{run['seconds']:.3f}" + "*" * (run["evicted"] is False) for run in some]
            axes.bar_label(bars, labels, padding=3, fontsize=8)
            axes.set_title(workload + (f", {state} cache" if state else ""), loc="left", size=10)
            axes.set_xlim(0, 1.18 * max(run["seconds"] for run in runs))
            axes.set_yticks(range(len(names)), names, size=8)
            axes.set_ylim(len(names) - 0.4, -0.6)
            axes.tick_params(axis="x", labelsize=8)
            axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(text(_heading(document)).plain.replace("$", r"\$"), size=10, wrap=True)
    figure.supxlabel("Seconds (shorter is better)", size=9)
    figure.savefig(path)


def _heading(document: Json) -> str:
    return (
        f"{document['variable']} {tuple(document['shape'])} {document['dtype']} in "
        f"{document['store']}: best of {document['repeats']}, on {document['cores']} cores"
    )


def _name(run: Json) -> str:
    if run["reader"] == CEILING:
        return "ceiling: sequential read"
    return " ".join(filter(None, (run["reader"], run["on"], run["io"])))


def _ratio(value: float | None, template: str) -> str:
    return "" if value is None else template.format(value)


def _by(runs: list[Json], key: str) -> dict[Any, list[Json]]:
    groups: dict[Any, list[Json]] = {}
    for run in runs:
        groups.setdefault(run[key], []).append(run)
    return groups
