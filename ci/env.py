"""Run a command in one of the project's virtual environments, set up first if need be.

    python3 ci/env.py test pytest -x

Environments live in .venvs/, and hold the project and the dependency group of their name. They
use the newest Python at hand, or the one in $PYTHON, and follow changes to pyproject.toml and to
the kernels, which are built in the source tree. `make clean` removes them, so that the next run
gets the newest releases. This script itself runs on Python 3.8.
"""

import argparse
import ctypes
import fcntl
import importlib.util
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENVS = ROOT / ".venvs"
PYPROJECT = ROOT / "pyproject.toml"
KERNELS = [ROOT / "ci" / "build_kernels.py", *sorted(ROOT.glob("xr_backend/kernels/*.[ch]"))]
OLDEST = (3, int(re.search(r'requires-python = ">=3\.(\d+)"', PYPROJECT.read_text())[1]))


def run(*command):
    """Run a step of the set-up. It gets a second try, since downloads fail now and then."""
    words = [str(word) for word in command]
    for pause in (0, 5):
        time.sleep(pause)
        if not subprocess.run(words, cwd=ROOT, check=False).returncode:
            return
    sys.exit("Set-up failed at: " + " ".join(words))


def bootstrap_uv():
    """Return a private copy of uv, which installs packages many times faster than pip."""
    home = VENVS / "uv"
    uv = home / "bin" / "uv"
    if not uv.exists():
        if importlib.util.find_spec("pip"):
            run(sys.executable, "-m", "pip", "install", "-qq", "--upgrade", "--target", home, "uv")
        else:
            run(sys.executable, "-m", "venv", home)
            run(home / "bin" / "pip", "install", "-qq", "uv")
    return uv


def pythons():
    """Map the version of each Python that works to its path."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    folders = [*map(Path, os.get_exec_path()), *sorted(pyenv.glob("versions/*/bin"))]
    named = [
        path
        for folder in folders
        if folder != pyenv / "shims"
        for path in folder.glob("python3.[1-9][0-9]")
    ]
    chosen = os.environ.get("PYTHON")
    found = {}
    for path in [chosen] if chosen else [sys.executable, *named]:
        try:
            answer = subprocess.run([path, "-V"], capture_output=True, text=True, check=False)
        except OSError:
            continue
        if release := re.fullmatch(r"Python 3\.(\d+)\.\d+\+?\s*", answer.stdout):
            found.setdefault((3, int(release[1])), path)
    return found


def choose_python(lowest):
    found = pythons()
    version = OLDEST if lowest else max([OLDEST, *found])
    if version not in found:
        sys.exit(
            f"This needs Python 3.{OLDEST[1]}{'' if lowest else ' or later'}, and none was found. "
            "Install it, or name it: make PYTHON=/path/to/python ..."
        )
    return version, found[version]


def cuda_version():
    """Return the major CUDA version of the driver, or None when it offers no GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    count, version = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def device_packages(name, cuda):
    """Return the arguments that install CuPy for the real GPU, or for the emulated one."""
    if cuda and cuda >= 12:
        extra = ["--extra", f"cuda{min(cuda, 13)}"]
        # Only the GPU benchmark groups with flox, so it is not in the group "bench".
        return [*extra, "flox"] if name == "bench" else extra
    if name == "test" and (platform.system(), platform.machine()) == ("Linux", "x86_64"):
        return ["--group", "emulator"]
    return []


def set_up(uv, name, lowest, cuda):
    version, python = choose_python(lowest)
    tags = [name, f"3.{version[1]}", "lowest" if lowest else "", f"cuda{cuda}" if cuda else ""]
    venv = VENVS / "-".join(filter(None, tags))
    # An environment that is up to date is left alone: it may be in use, or the network away.
    stamp = venv / "recipe.txt"
    recipe = "\n".join([str(ROOT), *(path.read_text() for path in [PYPROJECT, *KERNELS])])
    usable = (venv / "bin" / "python").exists()
    if usable and stamp.exists() and stamp.read_text() == recipe:
        return venv
    print(f"Setting up {venv.relative_to(ROOT)}", file=sys.stderr, flush=True)
    if not usable:
        run(uv, "venv", "-q", "--clear", "--python", python, venv)
    project = ["-q", "--python", venv / "bin" / "python", "--extra", "distributed"]
    project += ["--extra", "netcdf"]
    wanted = ["-e", ".", "-r", PYPROJECT, "--group", name, *device_packages(name, cuda)]
    wanted += ["--reinstall-package", "xr_backend"]
    # Or a late import may be compiled while the clock runs, and where Python may not write
    # bytecode, each process that a test starts compiles all that it imports.
    if name in ("bench", "test"):
        wanted.append("--compile-bytecode")
    if lowest:
        # Only our own bounds are held down: the test tools are as new as those allow.
        pins = venv / "lowest.txt"
        pins.unlink(missing_ok=True)
        lowest_direct = ["--resolution", "lowest-direct", "--no-deps", "-o", pins]
        run(uv, "pip", "compile", PYPROJECT, *project, *lowest_direct)
        wanted += ["--constraints", pins]
    run(uv, "pip", "install", *project, *wanted)
    stamp.write_text(recipe)
    return venv


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--lowest", action="store_true", help="the oldest versions we declare")
    parser.add_argument("--gpu", action="store_true", help="stop unless there is a real GPU")
    parser.add_argument("name", choices=["demo", "test", "lint", "bench", "bundle"])
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()

    cuda = None if args.name in ("lint", "bundle") else cuda_version()
    if args.gpu and cuda is None:
        sys.exit("There is no NVIDIA GPU on this machine, or no driver for it. Nothing was run.")
    if args.gpu and cuda < 12:
        sys.exit(f"The driver offers CUDA {cuda}, and CuPy needs 12 or later. Nothing was run.")

    if os.environ.get("CI"):  # or a compiler's complaint would only make it test less
        os.environ.setdefault("XR_BACKEND_BUILD", "strict")
    VENVS.mkdir(exist_ok=True)
    with (VENVS / "lock").open("w") as lock:  # CI starts several commands at once
        fcntl.flock(lock, fcntl.LOCK_EX)
        uv = bootstrap_uv()
        venv = set_up(uv, args.name, args.lowest, cuda)
    if args.command:
        os.environ["PATH"] = f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"
        os.environ.update(VIRTUAL_ENV=str(venv), UV=str(uv))
        os.execvp(args.command[0], args.command)


if __name__ == "__main__":
    main()
