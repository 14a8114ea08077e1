"""Install the wheels of `make gpu-bundle`, with no network, and run the GPU tests or benchmark.

    python3 ci/gpu_run.py tests [pytest's arguments]
    python3 ci/gpu_run.py bench [the benchmark's arguments]

Run it with the Python that has CuPy. The wheels are unpacked under build/, and that Python's own
packages are left as they are. With no GPU, both run on the emulated device and say so.
"""

import hashlib
import importlib.util
import os
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WHEELS = ROOT / "build" / "gpu-bundle"
NEEDED = ("numpy", "scipy", "pandas", "pytest", "cupy")

# The device is chosen before anything imports CuPy.
BENCH = """
import sys
from tests.device import DEVICES
from benchmarks.gpu.__main__ import main
sys.exit(main(DEVICES.emulated))
"""


def check_machine():
    if not (WHEELS / "python.txt").exists():
        sys.exit(f"There is no bundle in {WHEELS}. Run `make gpu-bundle` where there is a network.")
    wanted, found = (WHEELS / "python.txt").read_text(), "{}.{}".format(*sys.version_info)
    if wanted != found:
        sys.exit(
            f"The bundle is for Python {wanted}, and this is {found}. Use that one, or run "
            f'`make gpu-bundle ARGS="--python {found}"`.'
        )
    if missing := [name for name in NEEDED if importlib.util.find_spec(name) is None]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}. Use the Python that has CuPy.")


def install():
    """Unpack the wheels, which needs no pip, unless that was done. Return their folder."""
    wheels = sorted(WHEELS.glob("*.whl"))
    names = hashlib.sha256(" ".join(wheel.name for wheel in wheels).encode()).hexdigest()
    site = ROOT / "build" / f"gpu-site-{names[:12]}"
    if not site.exists():
        partial = Path(tempfile.mkdtemp(dir=site.parent))
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(partial)
        partial.rename(site)
    return site


def lend_kernels():
    """Give the source the kernels of the bundle's wheel, unless it has its own."""
    with zipfile.ZipFile(next(WHEELS.glob("xr_backend-*.whl"))) as wheel:
        for name in wheel.namelist():
            if name.endswith(".so") and not (ROOT / name).exists():
                wheel.extract(name, ROOT)


def main():
    what, *arguments = sys.argv[1:] or [""]
    workers = min(8, len(os.sched_getaffinity(0)))
    commands = {"tests": ["-m", "pytest", "-m", "gpu", "-n", str(workers)], "bench": ["-c", BENCH]}
    if what not in commands:
        sys.exit(__doc__)
    check_machine()
    lend_kernels()
    paths = [str(ROOT), str(install()), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.environ["PYTHONUNBUFFERED"] = "1"
    os.environ["CI"] = "true"  # so that the tests fail, and do not skip, without a device
    os.chdir(ROOT)
    os.execv(sys.executable, [sys.executable, *commands[what], *arguments])


if __name__ == "__main__":
    main()
