"""The C functions of the codec libraries, from the packages that we depend on anyway."""

from __future__ import annotations

import ctypes
import struct
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any

# In the order of `Libraries` in kernels.h. The functions of one line are of use only together.
_FUNCTIONS = (
    (
        "numcodecs.blosc",
        *("ZSTD_createDCtx", "ZSTD_freeDCtx", "ZSTD_decompressDCtx"),
        *("ZSTD_decompressBegin", "ZSTD_nextSrcSizeToDecompress", "ZSTD_decompressContinue"),
    ),
    ("numcodecs.blosc", "LZ4_decompress_safe"),
    ("numcodecs.blosc", "blosclz_decompress"),
    (
        "isal.igzip_lib",
        *("isal_inflate_init", "isal_inflate_stateless", "isal_adler32", "crc32_gzip_refl"),
    ),
    ("isal.igzip_lib", "crc32_iscsi"),
)


def addresses() -> bytes:
    """A `Libraries`, with null pointers for what a module does not export, as on Windows."""
    found = [address for module, *names in _FUNCTIONS for address in _look_up(module, names)]
    return struct.pack(f"{len(found)}P", *found)


def _look_up(module: str, names: list[str]) -> list[int | None]:
    """Without importing the package, which for numcodecs takes longer than most reads."""
    try:
        package: Any = find_spec(module.partition(".")[0])
        spec: Any = PathFinder.find_spec(module, package.submodule_search_locations)
        library = ctypes.CDLL(spec.origin)
        return [ctypes.cast(library[name], ctypes.c_void_p).value for name in names]
    except (OSError, AttributeError):
        return [0] * len(names)
