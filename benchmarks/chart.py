"""The results as a picture: a line for each row, with a mark for each reader's time.

To draw saved results again: python -m benchmarks.chart chart.png results.json [more.json ...]
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from .readers import OURS
from .row import LIMIT

BLUE, GREY = "#0b5cad", "#555555"
OTHER = "other"
MARKS = {
    OURS: {"marker": "o", "color": BLUE, "s": 90, "zorder": 2.5},
    "zarr": {"marker": "s", "color": "#d55e00"},
    "zarr-fused": {"marker": "D", "color": "#e69f00", "s": 24},
    "zarrs": {"marker": "^", "color": "#009e73"},
    "tensorstore": {"marker": "v", "color": "#cc79a7"},
    "rustytree": {"marker": "P", "color": "#7f7f7f"},
    OTHER: {"marker": "X", "color": "#8c6d31"},
    LIMIT: {"marker": "|", "color": "black", "s": 190, "linewidths": 1.6, "zorder": 5},
}


def draw(document: dict[str, Any], path: Path) -> None:
    """Draw the rows in which we and at least one peer have a time."""
    rows = document["rows"]
    lead_of = {name: row["lead"] for name, row in rows.items() if row["lead"]}
    if not lead_of:
        print("No chart: no row has both our time and a peer's.", file=sys.stderr)
        return
    heights, kinds = {}, set()
    for position, name in enumerate(lead_of):
        kinds.add(name.partition("-")[0])
        heights[name] = position + 0.6 * (len(kinds) - 1)  # a gap between kinds

    depth = max(heights.values(), default=0)
    figure = Figure(figsize=(9, 2 + 0.27 * depth), dpi=130, layout="constrained")
    axes = figure.subplots()
    for label, style in MARKS.items():
        points = [
            (timing["seconds"], height)
            for name, height in heights.items()
            for contender, timing in rows[name]["timings"].items()
            if label == (contender if contender in MARKS else OTHER)
        ]
        if points:
            style = {"s": 34, "linewidths": 0, "zorder": 3} | style
            axes.scatter(*zip(*points, strict=True), label=label, **style)
    beside = axes.get_yaxis_transform()
    for name, height in heights.items():
        ours, lead = rows[name]["timings"][OURS]["seconds"], lead_of[name]
        color = BLUE if lead >= 1 else "#b2182b"
        axes.plot([ours, ours * lead], [height, height], color=color, alpha=0.25, linewidth=4)
        axes.text(
            1.07, height, f"{lead:.2f}", color=color, transform=beside, ha="right", va="center"
        )
    axes.text(1.07, -1, "lead", weight="bold", transform=beside, ha="right", va="center")

    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: f"{seconds:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("Seconds, opening included (log scale; left is faster)")
    axes.set_yticks(list(heights.values()), list(heights))
    axes.set_ylim(depth + 0.7, -0.7)
    axes.tick_params(which="both", length=0)
    axes.grid(color="#e8e8e8")
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(MARKS), frameon=False, handletextpad=0.1)
    figure.supxlabel(
        "Lead: the fastest peer's time over ours. Limit: only read, decompress and fill a result.\n"
        f"NumPy blocks, warm page cache; {document['machine']}; {document['date']}.",
        color=GREY,
        fontsize=8.5,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chart", type=Path)
    parser.add_argument("results", type=Path, nargs="+", help="from --json, all on one machine")
    args = parser.parse_args()
    documents = [json.loads(path.read_text()) for path in args.results]
    if len({document["machine"] for document in documents}) > 1:
        parser.error("these results come from different machines")
    rows = {name: row for document in documents for name, row in document["rows"].items()}
    draw(documents[-1] | {"rows": rows}, args.chart)


if __name__ == "__main__":
    main()
