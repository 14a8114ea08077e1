"""Measure how much of each load holds the GIL.

    make bench-gil ARGS="--only v2 small"

A process opens a store and loads it, again and again, on all cores. py-spy samples which thread
holds the GIL. A share is the seconds for which one did, over the processor seconds of all threads:
one over it is the most cores that the load could keep busy. Opening is counted apart, since it does
not grow with the data. `--kernels numpy` measures the NumPy path.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .rows import ROWS
from .stores import FOLDER

RATE = 400
LOADS = ("load-", "shape-")

# py-spy tells the phases by these functions' names, and a load's other threads by their files.
CHILD = """
import json, sys, time, xarray as xr

def opening():
    return xr.open_dataset(sys.argv[1], engine="xr_backend").t2m

def loading(variable):
    return variable.values

xr.open_dataset(sys.argv[1], engine="xr_backend").t2m[:1].values
print(flush=True), sys.stdin.readline()
seconds, loads, end = 0.0, 0, time.monotonic() + float(sys.argv[2])
while time.monotonic() < end:
    variable = opening()
    start = time.process_time()
    values = loading(variable)
    seconds, loads = seconds + time.process_time() - start, loads + 1
    del values, variable
print(json.dumps([seconds, loads]))
"""


def measure(store: Path, seconds: float, kernels: str, profile: Path) -> tuple[float, float, float]:
    """For one load: its processor seconds, and the GIL's seconds in it and in opening."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"DASK_XR_BACKEND__KERNELS": kernels, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", CHILD, store, str(seconds)]
    with subprocess.Popen(command, env=environment, **pipes) as child:
        child.stdout.readline()
        spy = Path(sys.executable).with_name("py-spy")
        flags = ["--gil", "--nonblocking", f"--rate={RATE}", "--format=raw", f"--output={profile}"]
        with subprocess.Popen([spy, "record", *flags, f"--pid={child.pid}"], **pipes) as sampler:
            sampler.stdout.readline()
            total, loads = json.loads(child.communicate("\n")[0])
            sampler.communicate()
    loading = opening = 0
    for stack, _, count in (line.rpartition(" ") for line in profile.read_text().splitlines()):
        opening += int(count) * ("opening (<string>" in stack)
        loading += int(count) * ("loading (<string>" in stack or "pool.py" in stack)
    return total / loads, loading / RATE / loads, opening / RATE / loads


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=[""], help="rows whose names end so")
    parser.add_argument("--seconds", type=float, default=15, help="for each row")
    parser.add_argument("--kernels", choices=["compiled", "numpy"], default="compiled")
    parser.add_argument("--data", type=Path, default=FOLDER, help="where the stores are kept")
    parser.add_argument("--profiles", type=Path, help="keep py-spy's stacks in this folder")
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)

    print(f"{'':20}{'CPU ms':>8}{'GIL ms':>8}{'share':>8}{'opening, GIL ms':>17}")
    for name, row in ROWS.items():
        if name.startswith(LOADS) and name.endswith(tuple(args.only)) and "variables" not in name:
            with tempfile.TemporaryDirectory() as scratch:
                profile = Path(args.profiles or scratch, f"{name}.txt")
                total, held, opening = measure(
                    row.store.ensure(args.data), args.seconds, args.kernels, profile
                )
            print(
                f"{name:20}{1e3 * total:8.0f}{1e3 * held:8.1f}{held / total:8.1%}"
                f"{1e3 * opening:17.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
