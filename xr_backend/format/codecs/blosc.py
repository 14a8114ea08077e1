"""Blosc 1. A frame says how it was made, so decoding needs none of the configuration."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numcodecs import blosc

from xr_backend.errors import UnsupportedError
from xr_backend.format.codecs.base import Bytes, BytesCodec, Size, corrupt, optional, undecodable
from xr_backend.format.codecs.filters import unshuffle

_HEADER = struct.Struct("<4B3I")
_SHUFFLED, _STORED, _BIT_SHUFFLED, _UNSPLIT = 0x01, 0x02, 0x04, 0x10
_SNAPPY = 2


class Header(NamedTuple):
    version: int
    codec_version: int
    flags: int
    typesize: int
    nbytes: int
    blocksize: int
    cbytes: int


def read_header(data: Bytes, size: Size) -> Header:
    """The library trusts the header's sizes, and would read past the end of a short frame."""
    if len(data) < _HEADER.size:
        raise corrupt("A blosc chunk is shorter than its header.")
    header = Header._make(_HEADER.unpack_from(data))
    if not _HEADER.size <= header.cbytes <= len(data):
        raise corrupt(f"A blosc chunk has {len(data)} bytes, but its header says {header.cbytes}.")
    size.require(header.nbytes)
    if header.nbytes > blosc.MAX_BUFFERSIZE:
        raise corrupt(f"A blosc chunk claims {header.nbytes} bytes, more than a frame can hold.")
    return header


@dataclass(frozen=True)
class Blosc(BytesCodec):
    name = "blosc"

    cname: str = "zstd"
    clevel: int = 5
    shuffle: int = 1  # 0 for none, 1 for bytes, 2 for bits
    typesize: int = 1
    blocksize: int = 0

    def decode(self, data: Bytes, size: Size) -> Bytes:
        out = np.empty(read_header(data, size).nbytes, np.uint8).data
        if len(out):
            self.decode_into(data, out)
        return out

    def decode_into(self, data: Bytes, out: memoryview) -> None:
        header = read_header(data, Size(len(out)))
        if header.flags >> 5 == _SNAPPY:
            return _decode_snappy(memoryview(data)[: header.cbytes], header, out)
        try:
            blosc.decompress(data, out)
        except (RuntimeError, ValueError) as error:
            raise undecodable(self.name, error) from None

    def encode(self, data: Bytes) -> Bytes:
        if self.cname not in blosc.list_compressors():
            raise UnsupportedError(f"Blosc cannot write {self.cname!r}. Use 'zstd' or 'lz4'.")
        if len(data) > blosc.MAX_BUFFERSIZE:
            raise UnsupportedError("Blosc holds under 2 GiB. Use smaller chunks, or zstd.")
        name = self.cname.encode()
        return blosc.compress(data, name, self.clevel, self.shuffle, self.blocksize, self.typesize)


def _decode_snappy(data: memoryview, header: Header, out: memoryview) -> None:
    """GDAL and tensorstore write Snappy, which numcodecs builds its Blosc without."""
    if header.flags & _STORED:
        out[:] = Size(len(out)).check(data[_HEADER.size :])
        return
    typesize, blocksize = header.typesize, header.blocksize
    if not typesize or not blocksize or 4 * len(out) // blocksize > len(data):
        raise corrupt("A blosc chunk has an impossible block size.")
    split = not header.flags & _UNSPLIT and typesize <= 16 and blocksize // typesize >= 128
    for number, start in enumerate(range(0, len(out), blocksize)):
        block = out[start : start + blocksize]
        streams = typesize if split and len(block) == blocksize else 1
        at, parts = _word(data, _HEADER.size + 4 * number), []
        for _ in range(streams):
            stop = at + 4 + _word(data, at)
            parts.append(_unsnap(data[at + 4 : stop], len(block) // streams))
            at = stop
        block[:] = Size(len(block)).check(b"".join(parts))
        count = len(block) // typesize
        items = block[: count * typesize]
        if header.flags & _SHUFFLED and typesize > 1:
            items[:] = unshuffle(items, typesize)
        elif header.flags & _BIT_SHUFFLED and count and count % 8 == 0:
            planes = np.frombuffer(items, np.uint8).reshape(8 * typesize, -1)
            bits = np.unpackbits(planes, axis=1, bitorder="little")
            items[:] = np.packbits(bits.T, bitorder="little").data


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
