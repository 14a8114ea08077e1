"""nvCOMP's batched decompression, through its C interface (versions 5.3 and 6)."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from ctypes import byref, c_size_t, c_void_p
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from xr_backend.errors import DeviceError
from xr_backend.memory import pinned
from xr_backend.memory.cuda import load_cupy
from xr_backend.memory.stream import Submission

Format = Literal["Zstd", "Gzip"]
MAX_CHUNK_BYTES = 2**31 - 1


class _Options(ctypes.Structure):
    """Each format's options, passed by value. All zeros is the default."""

    _fields_ = (("words", ctypes.c_int * 16),)


@functools.cache
def load_library() -> ctypes.CDLL:
    try:
        from nvidia import libnvcomp

        library = libnvcomp.load_library()
    except (ImportError, OSError):
        library = None
    if library is None:
        raise DeviceError(
            "decompress='device' needs nvCOMP, which could not be loaded. Install "
            "'xr_backend[cuda13]' or 'xr_backend[cuda12]', or use decompress='host'."
        )
    return library


class Decompressor:
    """Decodes chunks of one format on the current device."""

    def __init__(self, name: Format) -> None:
        self._library, self._prefix = load_library(), f"nvcompBatched{name}Decompress"
        alignments = (c_size_t * 3)()
        self._call("GetRequiredAlignments", _Options(), alignments)
        self.input_alignment, self.output_alignment = alignments[:2]

    def decompress(
        self, submission: Submission, entries: NDArray[np.int64], failed: Callable[[int, str], None]
    ) -> None:
        """Queue one call. An entry is a row: input address and size, output address and size.

        Once it is done, `failed` is given the first entry that did not decode to its size.
        """
        cupy, count = load_cupy(), len(entries)
        stream = c_void_p(cupy.cuda.get_current_stream().ptr)
        buffer = pinned.POOL.take(entries.nbytes)[: entries.nbytes]
        buffer.view(np.int64).reshape(4, count)[...] = entries.T
        table, report = submission.upload(buffer), cupy.empty(12 * count, np.uint8)
        report.data.memset_async(0xFF, report.nbytes)  # so that no report is a bad report
        scratch = cupy.empty(self._scratch_size(entries[:, 3], stream), np.uint8)
        inputs, input_sizes, outputs, capacities = (
            c_void_p(table.data.ptr + 8 * count * column) for column in range(4)
        )
        self._call(
            "Async",
            *(inputs, input_sizes, capacities, c_void_p(report.data.ptr), c_size_t(count)),
            *(c_void_p(scratch.data.ptr), c_size_t(scratch.nbytes), outputs, _Options()),
            *(c_void_p(report.data.ptr + 8 * count), stream),
        )
        report.data.copy_to_host_async(buffer.ctypes.data, report.nbytes)

        def check() -> None:
            sizes = buffer[: 8 * count].view(np.int64)
            statuses = buffer[8 * count : 12 * count].view(np.int32)
            for n in np.flatnonzero((statuses != 0) | (sizes != entries[:, 3]))[:1].tolist():
                wrong_size = f"{sizes[n]} bytes in place of {entries[n, 3]}"
                failed(n, f"status {statuses[n]}" if statuses[n] else wrong_size)

        submission.checks.append(check)

    def _scratch_size(self, sizes: NDArray[np.int64], stream: c_void_p) -> int:
        size = c_size_t()
        count, largest, total = (c_size_t(int(n)) for n in (len(sizes), sizes.max(), sizes.sum()))
        if hasattr(self._library, f"{self._prefix}GetTempSizeAsync"):  # version 5
            self._call("GetTempSizeAsync", count, largest, _Options(), byref(size), total)
        else:
            self._call("GetTempSize", count, largest, _Options(), byref(size), total, stream)
        return size.value

    def _call(self, suffix: str, *arguments: Any) -> None:
        if status := getattr(self._library, self._prefix + suffix)(*arguments):
            raise DeviceError(
                f"{self._prefix}{suffix} failed with status {status}. Use decompress='host'."
            )
