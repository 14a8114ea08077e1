"""Run a command on a copy of the tree whose kernels are built with AddressSanitizer and UBSan.

    python3 ci/env.py test python ci/sanitize.py                        # the kernels' tests
    python3 ci/env.py test python ci/sanitize.py --fuzz --minutes 10    # needs clang and atheris

The codec libraries are not rebuilt, so of their accesses it sees only those through memcpy.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from install_check import run

ROOT = Path(__file__).resolve().parent.parent
TESTS = ["tests/kernels", "tests/reduce", "tests/read/test_parts.py"]
TESTS += ["-k", "not cluster", "-m", "not gpu"]
PYTEST = ["-m", "pytest", "-q", "-o", "addopts=", "-o", "markers=gpu", "--capture=sys", *TESTS]

# A buffer that claims to be longer than its memory, which the sanitizer must notice.
CANARY = """
import ctypes, numpy as np
from xr_backend.kernels.native import Codec, Codecs, Format, Placing, Rule
memory, every = np.zeros(5000, "u1"), range(2504)
longer = (ctypes.c_char * 5008).from_address(memory.ctypes.data)
format = Format(Codecs(Codec.RAW), bytes(2), (2504,), (1,))
placing = Placing(format, Rule(), [((0,), 1, (every,), every)], np.zeros(5008, "u2")[::2])
placing.from_buffers([longer], np.array([[0], [0], [5008]]))
"""


def library(name):
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


def build(folder, compiler, sanitizers):
    for name in ("xr_backend", "tests", "ci"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    flags = f"-g -fsanitize={sanitizers} -fno-sanitize-recover=all -fno-wrapv"
    settings = [f"CC={compiler}", f"CFLAGS={flags}", "XR_BACKEND_BUILD=strict"]
    uv = os.environ.get("UV", "uv")
    run("env", *settings, uv, "build", "-q", "--wheel", "--out-dir", folder, ROOT, cwd=folder)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(".so")])


def main():
    if fuzz := sys.argv[1:2] == ["--fuzz"]:
        import atheris

        runtime = Path(atheris.path(), "asan_with_fuzzer.so")
        how, command = ("clang", "address,fuzzer-no-link"), ["ci/fuzz.py", *sys.argv[2:]]
    else:
        runtime, how, command = library("libasan.so"), ("gcc", "address,undefined"), PYTEST
        command = [*command, *sys.argv[1:]]
    python = [
        "env",
        f"LD_PRELOAD={runtime} {library('libstdc++.so')}",
        "ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1",  # Python frees little at exit
        "PYTHONMALLOC=malloc",
        "CI=true",
        sys.executable,
    ]
    with tempfile.TemporaryDirectory() as scratch:
        build(folder := Path(scratch), *how)
        canary = subprocess.run([*python, "-c", CANARY], cwd=folder, capture_output=True, text=True)
        if "heap-buffer-overflow" not in canary.stderr:
            sys.exit(f"The sanitizer missed a read out of bounds.\n{canary.stderr}")
        run(*python, *command, *["--only", "kernels"] * fuzz, cwd=folder)


if __name__ == "__main__":
    main()
