"""Run g++ and keep what it builds in an on-disk cache."""

import fcntl
import functools
import hashlib
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

NATIVE_DIR = Path(__file__).parent / "native"
BASE_FLAGS = ("-std=c++17", "-O1", "-fPIC", f"-I{NATIVE_DIR}")


class BuildError(RuntimeError):
    """g++ rejected the source; the message is its output."""


def cache_dir() -> Path:
    """Return ``$EMULATED_GPU_CACHE``, or a folder in the user's cache directory."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("EMULATED_GPU_CACHE") or user_cache / "emulated_gpu")
    path.mkdir(parents=True, exist_ok=True)
    return path.resolve()


def build_library(source: str, flags: Sequence[str] = (), libraries: Sequence[str] = ()) -> Path:
    """Compile C++ ``source`` and return the path of the shared library."""
    stem = _cache_key(source, *flags, *libraries)
    source_path = cache_dir() / f"{stem}.cpp"
    library = source_path.with_suffix(".so")
    arguments = [*flags, "-shared", str(source_path), *libraries]
    _build_once(source, source_path, arguments, library)
    return library


def build_header(source: str, flags: Sequence[str]) -> Path:
    """Precompile ``source`` and return the path to give to ``-include``."""
    header = cache_dir() / f"{_cache_key(source, *flags)}.h"
    arguments = [*flags, "-x", "c++-header", str(header)]
    _build_once(source, header, arguments, header.with_suffix(".h.gch"))
    return header


def _build_once(source: str, source_path: Path, arguments: Sequence[str], output: Path) -> None:
    """Build ``output`` unless it exists; threads and processes may race to do so."""
    if output.exists():
        return
    with source_path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if output.exists():
            return
        source_path.write_text(source)
        partial = output.with_suffix(".partial")
        command = ["g++", *BASE_FLAGS, *arguments, "-o", str(partial)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise BuildError(result.stderr)
        partial.replace(output)


def _cache_key(*parts: str) -> str:
    text = "\0".join((_toolchain_fingerprint(), *BASE_FLAGS, *parts))
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@functools.cache
def _toolchain_fingerprint() -> str:
    """Identify the compiler and the native sources, so that a change rebuilds."""
    digest = hashlib.sha256(subprocess.check_output(["g++", "--version"]))
    for path in sorted(NATIVE_DIR.rglob("*")):
        if path.is_file():
            digest.update(path.read_bytes())
    return digest.hexdigest()
