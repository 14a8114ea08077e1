"""Zstandard, whose frames are laid out in RFC 8878."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import zstandard

from xr_backend.codecs.base import Bytes, BytesCodec, Configuration, Size, corrupt, undecodable

_MAGIC, _SKIPPABLE = 0xFD2FB528, 0x184D2A5
_JOINED_BYTES = 2**15  # for larger chunks, the copy costs more than the calls that it saves
_STEP, _LARGEST_BLOCK = 2**22, 2**17
_number = int.from_bytes


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor(max_window_size=2**31)
        self.compressors: dict[Zstd, zstandard.ZstdCompressor] = {}


_CONTEXTS = _Contexts()


@dataclass(frozen=True)
class Zstd(BytesCodec):
    name = "zstd"

    level: int = 0
    checksum: bool = False

    @property
    def detects_damage(self) -> bool:
        return self.checksum

    def configuration(self) -> Configuration:
        return {"level": self.level, "checksum": self.checksum}

    def decode(self, data: Bytes, size: Size) -> Bytes:
        if (declared := content_size(data)) is not None:
            size.require(declared)
        if size.exact:
            _fill(data, whole := np.empty(size.most, np.uint8).data)
            return whole
        reader, out = _reader(data), bytearray()
        try:
            while len(out) <= size.most and (part := reader.read(min(_STEP, size.most + 1))):
                out += part
        except zstandard.ZstdError as error:
            raise undecodable(self.name, error) from None
        return out

    def decode_into(self, data: Bytes, out: memoryview) -> None:
        if (declared := content_size(data)) is not None and declared != len(out):
            Size(len(out)).require(declared)
        _fill(data, out)

    def decode_all(self, pieces: Sequence[Bytes], out: memoryview, size: int) -> None:
        if size <= _JOINED_BYTES and len(pieces) > 2:
            joined = b"".join(pieces)
            if all_hold(joined, list(map(len, pieces)), size):
                return _fill(joined, out)
        super().decode_all(pieces, out, size)

    def encode(self, data: Bytes) -> Bytes:
        known = _CONTEXTS.compressors
        if self not in known:
            known.clear()
            known[self] = zstandard.ZstdCompressor(self.level, write_checksum=self.checksum)
        return known[self].compress(data)


def _reader(data: Bytes) -> Any:
    return _CONTEXTS.decompressor.stream_reader(data, read_across_frames=True)  # type: ignore[arg-type]


def _fill(frames: Bytes, out: memoryview) -> None:
    """The frames must be whole: the library does not say if its input ends early."""
    reader = _reader(frames)
    try:
        count = reader.readinto(out) + len(reader.read(1))
    except zstandard.ZstdError as error:
        raise undecodable("zstd", error) from None
    if count != len(out):
        Size(len(out)).require(count)


def content_size(data: Bytes) -> int | None:
    """The decoded size that the frames declare, if all do. They must fill `data` exactly."""
    at, end, total, known = 0, len(data), 0, True
    while at + 8 <= end:
        magic = _number(data[at : at + 4], "little")
        if magic >> 4 == _SKIPPABLE:
            at += 8 + _number(data[at + 4 : at + 8], "little")
            continue
        if magic != _MAGIC:
            raise corrupt("A chunk is not zstd data.")
        at, declared = _frame(data, at)
        total, known = total + (declared or 0), known and declared is not None
    if at != end or not end:
        raise corrupt("A zstd chunk is cut short, or has bytes after its end.")
    return total if known else None


def is_single_frame(data: Bytes, size: int) -> bool:
    """Whether it is just one frame, which needs no dictionary and may hold `size` bytes."""
    return (
        _starts_frame(data)
        and not data[4] & 0b1011  # a reserved bit, and the width of a dictionary's number
        and _frame(data, 0) in ((len(data), size), (len(data), None))
    )


def _starts_frame(data: Bytes) -> bool:
    return len(data) >= 8 and _number(data[:4], "little") == _MAGIC


def _frame(data: Bytes, at: int) -> tuple[int, int | None]:
    """Where the frame that starts here ends, and the size that it declares."""
    at, declared, trailer = _header(data, at)
    block, end = 0, len(data)
    while not block & 1 and at <= end:  # each is a last-block bit, a type and a size
        block = _number(data[at : at + 3], "little")
        if block & 6 == 6 or block >> 3 > _LARGEST_BLOCK:
            raise corrupt("A zstd chunk has a block that the format does not allow.")
        at += 4 if block & 6 == 2 else 3 + (block >> 3)
    return at + trailer, declared


def _header(data: Bytes, at: int) -> tuple[int, int | None, int]:
    """Where the frame's blocks start, the size that it declares, and its checksum's length."""
    flags = data[at + 4]
    single = flags >> 5 & 1
    at += 6 - single + (0, 1, 2, 4)[flags & 3]
    width = (single, 2, 4, 8)[flags >> 6]
    declared = _number(data[at : at + width], "little") + (256 if width == 2 else 0)
    return at + width, declared if width else None, flags & 4


def all_hold(joined: bytes, lengths: list[int], size: int) -> bool:
    """Whether each piece is whole frames that declare `size` bytes, which decoding enforces."""
    if content_size(first := joined[: lengths[0]]) != size or _header(first, 0)[1] != size:
        return False
    return all(content_size(piece) == size for piece in _unusual(joined, lengths))


def _unusual(joined: bytes, lengths: list[int]) -> list[bytes]:
    """The pieces that need a closer look.

    Most have the first one's header and then one last block, raw or compressed, that ends where
    they do. Two comparisons prove all that.
    """
    counts = np.array(lengths)
    starts, usual = counts.cumsum() - counts, np.zeros(len(counts), bool)
    if _starts_frame(first := joined[: lengths[0]]):
        head, _, trailer = _header(first, 0)
        if head + 3 <= counts.min() and counts.max() <= _LARGEST_BLOCK:
            layout = np.dtype([("header", f"V{head}"), ("low", "<u2"), ("high", "u1")])
            found = np.ndarray(len(joined) - head - 2, layout, joined, strides=1)[starts]
            block = found["low"] | found["high"].astype(np.intp) << 16 | 4
            usual = block == (counts - head - 3 - trailer) << 3 | 5
            usual &= found["header"] == found["header"][0]
    others = zip(starts[~usual].tolist(), counts[~usual].tolist(), strict=True)
    return [joined[start : start + count] for start, count in others]
