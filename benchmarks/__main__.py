"""Time xr_backend beside every peer, on the same work, in one run.

    make bench ARGS="--only load- pick- --json out.json"

Each timing is a fresh process with imports done, a warm page cache and no reader cache; it covers
open and compute, and the best of the repeats counts. Every result is checked against zarr-python's
or netCDF4's. `lead` is the fastest peer's time over ours, so above 1 we are ahead. `limit` is the
time to only read and decompress the same chunks and fill a fresh result, on as many threads; a
reduction has no result to fill, and rows that wait on a server or read no chunks have no limit.
MB is the peak resident memory above what the process held when the clock started.
The rechunk-2gb and tenfold- rows need 12 GB of memory and 12 GB of disk, and run only with --all or
when --only asks for them.
Exits 1 if we fail, differ, or miss --need or --need-each.
"""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from dask.system import CPU_COUNT

from . import chart, report
from .measure import measure
from .readers import ORACLE, OURS, READERS, UNAVAILABLE
from .row import LIMIT
from .rows import ROWS
from .stores import FOLDER


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="rows:\n  " + "\n  ".join(ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--only", nargs="+", default=[], metavar="PREFIX", help="rows whose names start so")
    add("--all", action="store_true", help="the large rows too")
    readers = [reader for reader in READERS if reader not in UNAVAILABLE]
    add("--readers", nargs="+", default=readers, choices=readers)
    add("--repeats", type=int, default=3)
    add("--data", type=Path, default=FOLDER, help="where the stores are kept (4 GB)")
    add("--json", type=Path, help="write every figure here")
    add("--plot", type=Path, help="draw a chart here")
    add("--need", type=float, default=0, help="least geometric mean of the leads")
    add("--need-each", type=float, default=0, help="least lead on any row")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    for prefix in args.only:
        if not any(name.startswith(prefix) for name in ROWS):
            parser.error(f"no row starts with {prefix!r}; --help lists them")
    return args


def passed(table: report.Table, need: float, need_each: float) -> bool:
    if any({OURS, ORACLE, LIMIT} & outcome.faults.keys() for outcome in table.values()):
        return False
    leads = list(report.leads(table).values())
    if not leads:
        return not (need or need_each)
    return statistics.geometric_mean(leads) >= need and min(leads) >= need_each


def main() -> int:
    args = parse_arguments()
    args.data.mkdir(parents=True, exist_ok=True)
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"

    print(report.machine())
    if UNAVAILABLE:
        print(
            f"Without {' and '.join(UNAVAILABLE)}, which need Python 3.12: leads may be too high."
        )
    table, columns = {}, []
    for name, row in ROWS.items():
        wanted = name.startswith(tuple(args.only)) if args.only else args.all or not row.on_request
        if not wanted:
            continue
        contenders = [c for c in row.contenders if c in args.readers or c not in READERS]
        contenders = [c for c in contenders if row.cores.get(c, 1) <= CPU_COUNT]
        if (shown := [c for c in contenders if c != LIMIT]) != columns:
            print(report.heading(columns := shown), flush=True)
        table[name] = measure(name, contenders, args.data.resolve(), args.repeats)
        print(report.line(name, table[name], columns), flush=True)
    print(*report.summary(table), sep="\n")
    document = report.document(table)
    if args.json:
        args.json.write_text(json.dumps(document, indent=1) + "\n")
    if args.plot:
        chart.draw(document, args.plot)
    return 0 if passed(table, args.need, args.need_each) else 1


if __name__ == "__main__":
    sys.exit(main())
