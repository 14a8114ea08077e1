"""Make the GPU bundle, and use it in an environment that has only what a GPU node is said to have.

The device is the emulated one. Every GPU test is collected, but few are run, since the suite runs
them all. Run it with `ci/job.sh bundle`.
"""

import os
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from install_check import run

ROOT = Path(__file__).resolve().parent.parent
ARCHIVE = ROOT / "build" / "gpu-bundle.tar"
MAX_MIB = 60


def main():
    uv = os.environ.get("UV", "uv")
    run("make", "gpu-bundle", "ARGS=--python {}.{}".format(*sys.version_info), cwd=ROOT)
    if (size := ARCHIVE.stat().st_size / 2**20) > MAX_MIB:
        sys.exit(f"The bundle takes {size:.1f} MiB, and may take {MAX_MIB}.")
    emulator = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["emulator"]
    cupy = [name for name in emulator if name.startswith(("cupy-cuda", "nvidia-cuda"))]
    with tempfile.TemporaryDirectory() as node, tarfile.open(ARCHIVE) as archive:
        archive.extractall(node, filter="data")
        python = Path(node, "env", "bin", "python")
        run(uv, "venv", "-q", "--python", sys.executable, "env", cwd=node)
        packages = ["numpy", "scipy", "pandas", "h5py", "pytest", *cupy]
        run(uv, "pip", "install", "-q", "--python", python, *packages, cwd=node)
        script = python, Path(node, "xr_backend-gpu", "ci", "gpu_run.py")
        run(
            *script,
            "tests",
            "-q",
            "-n0",
            "-k",
            "test_nvcomp.py or monthly-mean or (test_netcdf.py and deflated)",
            cwd=node,
        )
        if not list(Path(node).glob("xr_backend-gpu/xr_backend/kernels/*.so")):
            sys.exit("The bundle has no compiled kernels.")
        run(*script, "bench", "--only", "netcdf", "--repeats", "1", "--data", node, cwd=node)
    print(f"The bundle takes {size:.1f} MiB, and runs the tests and the benchmark")


if __name__ == "__main__":
    main()
