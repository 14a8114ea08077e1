"""Time loads and analyses on a GPU, beside our NumPy path and two other ways to the device.

    make bench-gpu ARGS="--only zstd packed"

  host, device  xr_backend with prototype="cupy", and that value of decompress=
  numpy         xr_backend on the host, with a Dask thread for each core
  zarr buffers  zarr-python's GPU buffers, under Dask
  as_cupy       xarray's own engine, then cupy-xarray's as_cupy()

The work is a load, an area-weighted mean of each map, and a monthly climatology of two years. The
last two readers give CuPy's own arrays, so they weigh by hand and group without flox.

Stores that are named for a size of chunk hold 1 GiB of float32, which only xr_backend loads: v2-*
in Blosc with LZ4, zstd-* in shards with CRC32C, and netcdf-* shuffled and deflated.

A figure is GiB of decoded values a second, over open, compute and a wait for the device, with a
warm page cache. The first run compiles kernels and is not counted; the best of the repeats is.
The limit is the figure at which the bus, as measured, would be full: of uncompressed values for
`host`, and of stored bytes for `device`.

Every run's result is checked against NumPy's, from the values of xarray's own engine. Exits 1 if
there is no GPU, or if xr_backend fails or differs.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from xr_backend.errors import DeviceError
from xr_backend.memory.cuda import load_cupy
from xr_backend.runtime.threads import CORES

from ..stores import FOLDER
from .cases import CASES
from .readers import READERS
from .timing import GIB, bus_rate, time_store

COLUMNS = [*READERS, "host limit", "device limit"]


def print_rows(name: str, result: dict[str, Any]) -> None:
    limits = [f"{limit:.2f}" for limit in result["limit_gib_per_s"].values()]
    for work, row in result["work"].items():
        cells = [
            f"{cell['gib_per_s']:.2f}" if "seconds" in cell else next(iter(cell))
            for cell in row.values()
        ]
        print(f"{f'{name} {work}':<20}", *(f"{cell:>12}" for cell in cells + limits), flush=True)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--only", nargs="+", default=list(CASES), choices=CASES, help="the stores to read")
    add("--repeats", type=int, default=3)
    add("--minutes", type=float, default=6.5, help="after which nothing more is started")
    add("--data", type=Path, default=FOLDER, help="where the stores are kept")
    add("--json", type=Path, default=Path("build/gpu.json"), help="where the figures are written")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    return args


def main(emulated: bool = False) -> int:
    """`emulated` says that the device is the tests' own, on which this is only a rehearsal."""
    args = arguments()
    deadline = time.monotonic() + 60 * args.minutes
    try:
        cupy = load_cupy()
    except DeviceError as error:
        sys.exit(f"There is no usable GPU, so nothing was timed ({error.__cause__}).")
    gpu = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    bus = bus_rate(2**20 if emulated else 2**28)
    report: dict[str, Any] = {
        "gpu": gpu,
        "emulated": emulated,
        "cores": CORES,
        "versions": {
            "cupy": cupy.__version__,
            **{n: version(n) for n in ("dask", "xarray", "zarr")},
        },
        "bus_gib_per_s": bus / GIB,
        "stores": dict.fromkeys(args.only),
    }
    if emulated:
        print("The device is emulated. Results are checked, but the figures mean nothing.")
    print(f"{gpu}, {report['cores']} cores, CuPy {cupy.__version__}, bus {bus / GIB:.1f} GiB/s")
    print(f"{'GiB/s':<20}", *(f"{name:>12}" for name in COLUMNS))
    for folder in args.data, args.json.parent:
        folder.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        if time.monotonic() > deadline:
            print(f"{name} was skipped: the time was up. Raise --minutes, or name it in --only.")
        else:
            store = CASES[name].store(name, emulated).ensure(args.data)
            result = time_store(CASES[name], store, bus, args.repeats, deadline)
            print_rows(name, result)
            report["stores"][name] = result
        args.json.write_text(json.dumps(report, indent=1) + "\n")

    problems = [
        (name, work, reader, cell)
        for name, result in report["stores"].items()
        for work, row in (result["work"] if result else {}).items()
        for reader, cell in row.items()
        if "seconds" not in cell
    ]
    for reader, why in dict.fromkeys((r, c["skipped"]) for *_, r, c in problems if "skipped" in c):
        print(f"{reader} was skipped where {why}.")
    errors = [problem for problem in problems if "error" in problem[-1]]
    for name, work, reader, cell in errors:
        print(f"{reader} failed on {name} {work}: {cell['error']}")
    print(f"Wrote {args.json}")
    return int(any(READERS[reader].is_ours for _, _, reader, _ in errors))


if __name__ == "__main__":
    sys.exit(main())
