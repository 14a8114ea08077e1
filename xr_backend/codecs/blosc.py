"""Blosc 1. A frame says how it was made, so decoding needs none of the configuration."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xr_backend.codecs.base import (
    Bytes,
    BytesCodec,
    Configuration,
    Size,
    corrupt,
    optional,
    undecodable,
)
from xr_backend.codecs.filters import unshuffle
from xr_backend.errors import UnsupportedError

HEADER = struct.Struct("<4B3I")
_SHUFFLED, STORED, _BIT_SHUFFLED, RESERVED, UNSPLIT = 0x01, 0x02, 0x04, 0x08, 0x10
_BLOSCLZ, _SNAPPY = 0, 2
_LONGEST_RUN = 2**23
_LARGEST = 2**31 - 17
_WRITTEN = ("blosclz", "lz4", "lz4hc", "zlib", "zstd")


class Header(NamedTuple):
    version: int
    codec_version: int
    flags: int
    typesize: int
    nbytes: int
    blocksize: int
    cbytes: int

    @property
    def is_split(self) -> bool:
        """Whether a full block is one stream for each byte of an item."""
        split = not self.flags & (UNSPLIT | STORED)
        return split and self.typesize <= 16 and self.blocksize >= 128 * self.typesize

    @property
    def block_count(self) -> int:
        return -(-self.nbytes // self.blocksize)

    def stream_count(self, size: int) -> int:
        """In a block that decodes to `size` bytes."""
        return self.typesize if self.is_split and size == self.blocksize else 1

    def shuffle(self, size: int) -> tuple[int, bool]:
        """The item size that such a block was shuffled by, or 1, and whether it was by bits."""
        if self.flags & _SHUFFLED and self.typesize > 1:
            return self.typesize, False
        count = size // self.typesize
        if self.flags & _BIT_SHUFFLED and count and count % 8 == 0:
            return self.typesize, True
        return 1, False


def read_header(data: Bytes, size: Size, length: int | None = None) -> Header:
    """The library trusts the header's sizes, and would read past the end of a short frame.

    `length` is the frame's, if `data` is only its start.
    """
    length = len(data) if length is None else length
    if len(data) < HEADER.size:
        raise corrupt("A blosc chunk is shorter than its header.")
    header = Header._make(HEADER.unpack_from(data))
    if not HEADER.size <= header.cbytes <= length:
        raise corrupt(f"A blosc chunk has {length} bytes, but its header says {header.cbytes}.")
    size.require(header.nbytes)
    if header.nbytes > _LARGEST:
        raise corrupt(f"A blosc chunk claims {header.nbytes} bytes, more than a frame can hold.")
    if not header.typesize or (header.is_split and header.blocksize % header.typesize):
        raise corrupt("A blosc chunk's blocks do not hold whole items.")  # some would stay unset
    return header


def _check_runs(data: Bytes, header: Header) -> None:
    """BloscLZ adds up bytes of 255 to a length. In numcodecs 0.16 that can overflow, and crash."""
    compressed = header.flags >> 5 == _BLOSCLZ and not header.flags & STORED
    if compressed and b"\xff" * _LONGEST_RUN in bytes(data):
        raise corrupt("A chunk is not valid blosc data.")


@cache
def _library() -> tuple[Any, Any]:
    """numcodecs' Blosc, and its C function that uses no threads or locks, where that is exported.

    From the main thread, numcodecs itself starts a pool that is slower on chunks of usual sizes.
    """
    from numcodecs import blosc

    try:
        function = ctypes.CDLL(blosc.__file__).blosc_decompress_ctx
    except (OSError, AttributeError):
        return blosc, None
    function.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    return blosc, function


def _address(data: Bytes) -> int:
    if memoryview(data).readonly:
        return np.frombuffer(data, np.uint8).ctypes.data
    return ctypes.addressof(ctypes.c_char.from_buffer(data))  # a tenth of the time


@dataclass(frozen=True)
class Blosc(BytesCodec):
    name = "blosc"

    cname: str = "zstd"
    clevel: int = 5
    shuffle: int = 1  # 0 for none, 1 for bytes, 2 for bits
    typesize: int = 1
    blocksize: int = 0

    def configuration(self) -> Configuration | None:
        names = "cname", "clevel", "shuffle", "blocksize"
        return {name: getattr(self, name) for name in names} if self.writable else None

    def read_only(self) -> UnsupportedError:
        return UnsupportedError(f"Blosc's cname must be one of {_WRITTEN} to write it.")

    def decode(self, data: Bytes, size: Size) -> Bytes:
        out = np.empty(read_header(data, size).nbytes, np.uint8).data
        if len(out):
            self.decode_into(data, out)
        return out

    def decode_into(self, data: Bytes, out: memoryview) -> None:
        self.decode_all([data], out, len(out))

    def decode_all(self, pieces: Sequence[Bytes], out: memoryview, size: int) -> None:
        expected, (blosc, decompress) = Size(size), _library()
        headers = [read_header(piece, expected) for piece in pieces]
        for piece, header in zip(pieces, headers, strict=True):
            if header.cbytes > _LONGEST_RUN:
                _check_runs(piece, header)
        starts = range(0, len(out), size)
        if decompress is not None and all(h.flags >> 5 != _SNAPPY for h in headers):
            base = _address(out)
            for start, address in zip(starts, list(map(_address, pieces)), strict=True):
                if decompress(address, base + start, size, 1) != size:
                    raise corrupt("A chunk is not valid blosc data.")
            return
        for start, piece, header in zip(starts, pieces, headers, strict=True):
            part = out[start : start + size]
            if header.flags >> 5 == _SNAPPY:
                _decode_snappy(memoryview(piece)[: header.cbytes], header, part)
                continue
            try:
                blosc.decompress(piece, part)
            except (RuntimeError, ValueError) as error:
                raise undecodable(self.name, error) from None

    @property
    def writable(self) -> bool:
        return self.cname in _WRITTEN

    def encode(self, data: Bytes) -> Bytes:
        if not self.writable:
            raise self.read_only()
        if len(data) > _LARGEST:
            raise UnsupportedError("Blosc holds under 2 GiB. Use smaller chunks, or zstd.")
        blosc, _ = _library()
        name = self.cname.encode()
        return blosc.compress(data, name, self.clevel, self.shuffle, self.blocksize, self.typesize)


def _decode_snappy(data: memoryview, header: Header, out: memoryview) -> None:
    """GDAL and tensorstore write Snappy, which numcodecs builds its Blosc without."""
    if header.flags & STORED:
        out[:] = Size(len(out)).check(data[HEADER.size :])
        return
    blocksize = header.blocksize
    if not blocksize or 4 * len(out) // blocksize > len(data):
        raise corrupt("A blosc chunk has an impossible block size.")
    for number, start in enumerate(range(0, len(out), blocksize)):
        block = out[start : start + blocksize]
        streams = header.stream_count(len(block))
        at, parts = _word(data, HEADER.size + 4 * number), []
        for _ in range(streams):
            stop = at + 4 + _word(data, at)
            parts.append(_unsnap(data[at + 4 : stop], len(block) // streams))
            at = stop
        block[:] = Size(len(block)).check(b"".join(parts))
        typesize, of_bits = header.shuffle(len(block))
        items = block[: len(block) - len(block) % typesize]
        if of_bits:
            planes = np.frombuffer(items, np.uint8).reshape(8 * typesize, -1)
            bits = np.unpackbits(planes, axis=1, bitorder="little")
            items[:] = np.packbits(bits.T, bitorder="little").data
        elif typesize > 1:
            items[:] = unshuffle(items, typesize)


def _word(data: memoryview, at: int) -> int:
    if at + 4 > len(data):
        raise corrupt("A blosc chunk points past its own end.")
    return int.from_bytes(data[at : at + 4], "little")


def _unsnap(stream: memoryview, size: int) -> Bytes:
    if len(stream) == size:
        return stream
    cramjam = optional("cramjam", "blosc snappy")
    try:
        Size(size).require(cramjam.snappy.decompress_raw_len(bytes(stream)))
        return bytes(cramjam.snappy.decompress_raw(bytes(stream)))
    except cramjam.DecompressionError as error:
        raise undecodable("snappy", error) from None
