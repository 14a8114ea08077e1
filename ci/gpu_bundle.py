"""Gather what a CUDA machine with no network needs to run the GPU tests and benchmark.

    make gpu-bundle ARGS="--cuda 12"

The machine must have Linux, Python, NumPy, SciPy, pandas, h5py, pytest and CuPy. The other wheels
go into build/gpu-bundle/, and with the source into build/gpu-bundle.tar. ci/gpu_run.py uses them.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WHEELS = ROOT / "build" / "gpu-bundle"
ARCHIVE = WHEELS.with_suffix(".tar")

# The machine's own. pytest's parts must stay those that it came with.
PRESENT = ("numpy", "scipy", "pandas", "h5py", "pytest", "pluggy", "iniconfig", "pygments")


def run(*command, **options):
    words = [str(word) for word in command]
    done = subprocess.run(
        words, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False, **options
    )
    if done.returncode:
        sys.exit("Failed: " + " ".join(words))
    return done.stdout


def gather_wheels(python, machine, cuda):
    uv = os.environ.get("UV", "uv")
    shutil.rmtree(WHEELS, ignore_errors=True)
    WHEELS.mkdir(parents=True)
    pins = run(
        *(uv, "pip", "compile", "-q", "--no-header", "--no-annotate", "--only-binary", ":all:"),
        *("pyproject.toml", "-", "--extra", "distributed", "--group", "gpu-bundle"),
        *("--python-version", python, "--python-platform", f"{machine}-manylinux_2_28"),
        *(f"--no-emit-package={name}" for name in PRESENT),
        input=f"nvidia-libnvcomp-cu{cuda}",
    )
    tags = ["manylinux2014", *(f"manylinux_2_{glibc}" for glibc in range(17, 29))]
    run(
        *(sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--only-binary", ":all:"),
        *("--python-version", python, *(f"--platform={tag}_{machine}" for tag in tags)),
        *("--dest", WHEELS, *pins.split()),
    )
    # For its entry point, by which xarray finds the engine, and its kernels, which serve any Python
    # on this kind of processor. The Python code that runs is the source's.
    run(uv, "build", "-q", "--wheel", "--python", sys.executable, "--out-dir", WHEELS)
    (WHEELS / "python.txt").write_text(python)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--python", default="3.12", help="the machine's Python (3.12)")
    parser.add_argument("--machine", default="x86_64", choices=["x86_64", "aarch64"])
    parser.add_argument("--cuda", default="13", choices=["12", "13"], help="that of its CuPy (13)")
    args = parser.parse_args()

    gather_wheels(args.python, args.machine, args.cuda)
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    sources = [ROOT / name for name in listed.split("\0") if (ROOT / name).is_file()]
    with tarfile.open(ARCHIVE, "w") as archive:
        for path in [*sources, WHEELS]:
            archive.add(path, "xr_backend-gpu" / path.relative_to(ROOT))
    size = ARCHIVE.stat().st_size / 2**20
    print(f"Wrote {ARCHIVE.relative_to(ROOT)}, {size:.1f} MiB. On the GPU machine:")
    print(f"  tar xf {ARCHIVE.name} && python3 xr_backend-gpu/ci/gpu_run.py tests  # or bench")


if __name__ == "__main__":
    main()
