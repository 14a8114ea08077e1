"""nvCOMP's batched decompression, through its C interface (versions 5.3 and 6)."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.errors import DeviceError
from xr_backend.kernels.native import Codec
from xr_backend.memory import pinned
from xr_backend.memory.cuda import load_cupy
from xr_backend.read.cuda.launch import launch

FORMATS = {Codec.ZSTD: "Zstd", Codec.LZ4: "LZ4", Codec.ZLIB: "Deflate", Codec.GZIP: "Gzip"}
_WRONG_SUM = -2  # a status of our own


class _Options(ctypes.Structure):
    """Each format's options, passed by value. All zeros is the default."""

    _fields_ = (("words", ctypes.c_int * 16),)


@functools.cache
def _find_library() -> ctypes.CDLL | None:
    try:
        from nvidia import libnvcomp

        return libnvcomp.load_library()
    except (ImportError, OSError):
        return None


def is_installed() -> bool:
    return _find_library() is not None


def load_library() -> ctypes.CDLL:
    if (library := _find_library()) is None:
        raise DeviceError(
            "decompress='device' needs nvCOMP, which could not be loaded. Use "
            "decompress='host', or install it for the CUDA version that nvidia-smi shows:\n"
            "CUDA 13: pip install nvidia-libnvcomp-cu13\n"
            "CUDA 12: pip install nvidia-libnvcomp-cu12"
        )
    return library


def alignments(codec: Codec) -> tuple[int, int]:
    """Those that inputs and outputs need on the current device."""
    found = (c_size_t * 3)()
    _call(codec, "GetRequiredAlignments", _Options(), found)
    return found[0], found[1]


def scratch_size(codec: Codec, sizes: NDArray[np.int64]) -> int:
    """For streams that decode to these sizes, on the current device."""
    size = c_size_t()
    count, largest, total = (c_size_t(int(n)) for n in (len(sizes), sizes.max(), sizes.sum()))
    if hasattr(load_library(), _name(codec, "GetTempSizeAsync")):  # version 5
        _call(codec, "GetTempSizeAsync", count, largest, _Options(), byref(size), total)
    else:
        _call(codec, "GetTempSize", count, largest, _Options(), byref(size), total, _stream())
    return size.value


def decompress(
    codec: Codec, entries: NDArray[np.int64], scratch: range
) -> Iterator[tuple[int, str]]:
    """Queue one call. An entry is a row: input address and size, output address and size.

    Once it is done, the result tells of each entry that failed: its output's address, and why.
    """
    count = len(entries)
    table, report = pinned.send(entries.T), load_cupy().empty(12 * count, np.uint8)
    report.data.memset_async(0xFF, report.nbytes)  # so that no report is a bad report
    inputs, input_sizes, outputs, capacities = (
        c_void_p(table.data.ptr + 8 * count * column) for column in range(4)
    )
    sizes, statuses = report.data.ptr, report.data.ptr + 8 * count
    _call(
        codec,
        "Async",
        *(inputs, input_sizes, capacities, c_void_p(sizes), c_size_t(count)),
        *(c_void_p(scratch.start), c_size_t(len(scratch)), outputs, _Options()),
        *(c_void_p(statuses), _stream()),
    )
    if codec is Codec.ZLIB:
        arguments = table, count, statuses, _WRONG_SUM
        launch("read/cuda/streams.cu", "check_adler32", (count,), *arguments)
    return _failures(entries, pinned.download(report))


def _failures(entries: NDArray[np.int64], report: NDArray[np.uint8]) -> Iterator[tuple[int, str]]:
    count = len(entries)
    sizes, statuses = report[: 8 * count].view(np.int64), report[8 * count :].view(np.int32)
    for n in np.flatnonzero((statuses != 0) | (sizes != entries[:, 3])).tolist():
        *_, output, size = entries[n].tolist()
        if statuses[n] not in (0, _WRONG_SUM):
            yield output, f"status {statuses[n]}"
        elif sizes[n] != size:
            yield output, f"{sizes[n]} bytes in place of {size}"
        else:
            yield output, "its Adler-32 does not match"


def _stream() -> c_void_p:
    return c_void_p(load_cupy().cuda.get_current_stream().ptr)


def _name(codec: Codec, suffix: str) -> str:
    return f"nvcompBatched{FORMATS[codec]}Decompress{suffix}"


def _call(codec: Codec, suffix: str, *arguments: Any) -> None:
    if status := getattr(load_library(), name := _name(codec, suffix))(*arguments):
        raise DeviceError(f"{name} failed with status {status}. Use decompress='host'.")
