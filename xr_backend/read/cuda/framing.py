"""Which arrays and chunks nvCOMP may be given, as far as the host can tell without decoding."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.codecs.chain import Chain
from xr_backend.codecs.checksums import Checksum
from xr_backend.codecs.zstd import are_single_frames
from xr_backend.read.cuda.nvcomp import MAX_CHUNK_BYTES, Format

_FORMATS: dict[str, Format] = {"zstd": "Zstd", "gzip": "Gzip"}


class Undecodable(Exception):
    """Why nvCOMP cannot decode an array. A signal, which never reaches a user."""


@dataclass(frozen=True)
class Framing:
    """A chain that nvCOMP can decode: transposes, bytes, one compressor, and checksums."""

    chain: Chain
    format: Format
    checksums: tuple[Checksum, ...]

    @property
    def dtype(self) -> np.dtype:
        """In the stored byte order."""
        return self.chain.stored_dtype

    def strides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Those of a decompressed chunk, along the array's own axes."""
        return tuple(stride * self.dtype.itemsize for stride in self.chain.strides(shape))

    def frames(self, pieces: list[memoryview], size: int) -> list[memoryview] | None:
        """Chunks of `size` bytes without their checksums, which must be right.

        None if any is unusual, and so is for the host to decode or refuse.
        """
        for checksum in reversed(self.checksums):
            pieces = list(map(checksum.strip, pieces))
        if self.format == "Zstd":
            sound = are_single_frames(pieces, size)
        else:
            sound = all(_is_one_gzip_member(piece, size) for piece in pieces)
        return pieces if sound and size <= MAX_CHUNK_BYTES else None


def framing_of(meta: ArrayMeta) -> Framing | None:
    """None if there is nothing to decompress. Raises `Undecodable` if only the host can."""
    chain = meta.chain
    checksums = tuple(step for step in chain.compressors if isinstance(step, Checksum))
    others = [step.name for step in chain.compressors if not isinstance(step, Checksum)]
    if chain.is_strided:
        if not others:
            return None
        if len(others) == 1 and chain.compressors[0].name in _FORMATS:
            if chain.dtype.name == "bfloat16" and not chain.stored_dtype.isnative:
                raise Undecodable("it holds big-endian bfloat16")
            return Framing(chain, _FORMATS[others[0]], checksums)
    raise Undecodable(
        "nvCOMP needs bytes compressed by zstd or gzip alone, and its codecs are "
        + ", ".join(step.name for step in chain.steps)
    )


def _is_one_gzip_member(data: memoryview, size: int) -> bool:
    """Whether it starts as a member does, and ends with the size of the whole (RFC 1952)."""
    starts = len(data) > 18 and data[:3] == b"\x1f\x8b\x08" and data[3] < 32
    return starts and int.from_bytes(data[-4:], "little") == size
