"""An nvCOMP 6 library whose batched decompression runs on the emulated device.

Only ``nvcompBatched{Zstd,LZ4,Gzip,Deflate}DecompressAsync`` are replaced. Every
other symbol resolves to the real library, whose version, alignment and scratch
size queries need no GPU.
"""

import ctypes
import functools
import struct
import zlib
from ctypes import c_char_p, c_int, c_size_t
from importlib.resources import files
from pathlib import Path

import numcodecs

from . import machine, toolchain
from .memory import Arena

# nvcompStatus_t
SUCCESS, INVALID_VALUE, CANNOT_DECOMPRESS, MISALIGNED = 0, 10, 12, 17


class _Options(ctypes.Structure):
    _fields_ = (("words", c_int * 16),)


class _Batch(ctypes.Structure):
    """The arguments of one call. All addresses are device addresses."""

    _fields_ = (
        ("codec", c_char_p),
        ("inputs", c_size_t),
        ("input_sizes", c_size_t),
        ("capacities", c_size_t),
        ("output_sizes", c_size_t),
        ("count", c_size_t),
        ("scratch", c_size_t),
        ("scratch_size", c_size_t),
        ("outputs", c_size_t),
        ("statuses", c_size_t),
        ("stream", c_size_t),
        ("options", _Options),
    )


@functools.cache
def load_library() -> ctypes.CDLL:
    """Return a library to use in place of ``nvidia.libnvcomp.load_library()``."""
    root = Path(str(files("nvidia.libnvcomp")))
    real = root / "lib64" / "libnvcomp.so.6"
    path = toolchain.build_library(
        '#include "nvcomp_standin.cpp"\n',
        flags=[f"-I{root / 'include'}"],
        libraries=["-Wl,--no-as-needed", str(real), f"-Wl,-rpath,{real.parent}"],
    )
    library = ctypes.CDLL(str(path))
    hook = ctypes.c_void_p.in_dll(library, "submit_batch")
    hook.value = ctypes.cast(_SUBMIT_CALLBACK, ctypes.c_void_p).value
    return library


def _submit(address: int) -> int:
    """Check what can be checked without reading the device, and queue the batch."""
    batch = _Batch.from_buffer_copy(_Batch.from_address(address))
    host = machine.current()
    arena = host.arenas[host.thread.device]
    tables = (batch.inputs, batch.input_sizes, batch.outputs, batch.capacities)
    ranges = [(table, 8 * batch.count) for table in (*tables, batch.output_sizes)]
    ranges += [(batch.statuses, 4 * batch.count), (batch.scratch, batch.scratch_size)]

    # ctypes cannot pass an exception on to the caller, so it must become a status.
    try:
        with host.lock:
            if not all(arena.holds(start, size) for start, size in ranges if size):
                return INVALID_VALUE
            host.counters.nvcomp_calls += 1
            host.submit(batch.stream, lambda: _run(batch, arena))
    except RuntimeError:
        return INVALID_VALUE
    return SUCCESS


_SUBMIT_CALLBACK = ctypes.CFUNCTYPE(c_int, c_size_t)(_submit)


def _run(batch: _Batch, arena: Arena) -> None:
    def table(address: int) -> ctypes.Array[c_size_t]:
        return (c_size_t * batch.count).from_address(address)

    with arena.opened():
        inputs, input_sizes = table(batch.inputs), table(batch.input_sizes)
        outputs, capacities = table(batch.outputs), table(batch.capacities)
        statuses = (c_int * batch.count).from_address(batch.statuses)
        alignments, scratch_size = _requirements(batch, list(capacities))

        for i in range(batch.count):
            addresses = (inputs[i], outputs[i], batch.scratch)
            if any(a % n for a, n in zip(addresses, alignments, strict=True)):
                statuses[i] = MISALIGNED
            elif (
                batch.scratch_size < scratch_size
                or not arena.holds(inputs[i], input_sizes[i])
                or not arena.holds(outputs[i], capacities[i])
            ):
                statuses[i] = INVALID_VALUE
            else:
                encoded = ctypes.string_at(inputs[i], input_sizes[i])
                decoded = _decode(batch.codec.decode(), encoded, capacities[i])
                statuses[i] = CANNOT_DECOMPRESS if decoded is None else SUCCESS
                decoded = decoded or b""
                ctypes.memmove(outputs[i], decoded, len(decoded))
                table(batch.output_sizes)[i] = len(decoded)


def _requirements(batch: _Batch, capacities: list[int]) -> tuple[list[int], int]:
    """Ask the real library for (input, output, scratch) alignments and scratch size."""
    library = load_library()
    prefix = f"nvcompBatched{batch.codec.decode()}Decompress"
    alignments, scratch_size = (c_size_t * 3)(1, 1, 1), c_size_t()
    library[f"{prefix}GetRequiredAlignments"](batch.options, alignments)
    library[f"{prefix}GetTempSize"](
        c_size_t(batch.count),
        c_size_t(max(capacities, default=0)),
        batch.options,
        ctypes.byref(scratch_size),
        c_size_t(sum(capacities)),
        None,
    )
    return list(alignments), scratch_size.value


def _decode(codec: str, encoded: bytes, capacity: int) -> bytes | None:
    """Return the decoded bytes, or None if they are corrupt or do not fit."""
    try:
        if codec == "Zstd":
            decoded = bytes(numcodecs.Zstd().decode(encoded))
        elif codec == "LZ4":
            # numcodecs wants the exact size in front of the raw LZ4 block.
            decoded = bytes(numcodecs.LZ4().decode(struct.pack("<I", capacity) + encoded))
        else:
            decoded = zlib.decompress(encoded, wbits=31 if codec == "Gzip" else -15)
    except (RuntimeError, ValueError, zlib.error):
        return None
    return decoded if len(decoded) <= capacity else None
