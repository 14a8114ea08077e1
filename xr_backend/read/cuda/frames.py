"""The decoder for nvCOMP: it checks on the host all that can be checked without decompressing."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.codecs.checksums import Checksum
from xr_backend.codecs.plain import Plain, Transpose
from xr_backend.read.cuda.nvcomp import MAX_CHUNK_BYTES, Format
from xr_backend.read.cuda.values import dense_strides
from xr_backend.read.host.decoders import HostDecoder
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Decoded, Pieces

_FORMATS: dict[str, Format] = {"zstd": "Zstd", "gzip": "Gzip"}


class Undecodable(Exception):
    """Why nvCOMP cannot decode an array. A signal, which never reaches a user."""


@dataclass(frozen=True)
class Framing:
    """A chain that nvCOMP can decode: transposes, bytes, one compressor, and checksums."""

    transposes: tuple[Transpose, ...]
    dtype: np.dtype  # in the stored byte order
    format: Format
    checksums: tuple[Checksum, ...]

    def strides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Those of a decompressed chunk, along the array's own axes."""
        for transpose in self.transposes:
            shape = transpose.encoded_shape(shape)
        strides = tuple(dense_strides(shape, self.dtype.itemsize))
        for transpose in reversed(self.transposes):
            strides = transpose.decoded_shape(strides)
        return strides


def framing_of(meta: ArrayMeta) -> Framing | None:
    """None if there is nothing to decompress. Raises `Undecodable` if only the host can."""
    chain, plain = meta.chain, meta.chain.serializer
    transposes = tuple(step for step in chain.filters if isinstance(step, Transpose))
    checksums = tuple(step for step in chain.compressors if isinstance(step, Checksum))
    others = [step.name for step in chain.compressors if not isinstance(step, Checksum)]
    if isinstance(plain, Plain) and transposes == chain.filters:
        if not others:
            return None
        if len(others) == 1 and chain.compressors[0].name in _FORMATS:
            if plain.dtype.name == "bfloat16" and not plain.stored.isnative:
                raise Undecodable("it holds big-endian bfloat16")
            return Framing(transposes, plain.stored, _FORMATS[others[0]], checksums)
    raise Undecodable(
        "nvCOMP needs bytes compressed by zstd or gzip alone, and its codecs are "
        + ", ".join(step.name for step in chain.steps)
    )


@dataclass(frozen=True)
class Frames:
    """Stands for a stack of this shape, whose chunks are still compressed."""

    shape: tuple[int, ...]
    present: dict[int, memoryview]  # by place in the stack


class FrameDecoder:
    """Gives `Frames`. A tile with anything unusual goes to the host, to be decoded or refused."""

    def __init__(self, meta: ArrayMeta, framing: Framing) -> None:
        self._framing, self._host = framing, HostDecoder(meta)
        self._is_sound = _is_one_zstd_frame if framing.format == "Zstd" else _is_one_gzip_member

    def decode(self, tile: Tile, pieces: Pieces, landing: NDArray[np.uint8] | None) -> Decoded:
        shape = tile.chunk_shape
        size = math.prod(shape) * self._framing.dtype.itemsize
        present = {n: self._checked(piece) for n, piece in enumerate(pieces) if piece is not None}
        if size > MAX_CHUNK_BYTES or not all(self._is_sound(f, size) for f in present.values()):
            return self._host.decode(tile, pieces, landing)
        holes: Any = None
        if len(present) < len(pieces):
            holes = np.array([piece is None for piece in pieces]).reshape(-1, *(1 for _ in shape))
        return Decoded(Frames((len(pieces), *shape), present), holes)

    def _checked(self, piece: memoryview) -> memoryview:
        for checksum in reversed(self._framing.checksums):
            piece = checksum.strip(piece)
        return piece


def _is_one_zstd_frame(data: memoryview, size: int) -> bool:
    """Whether the header allows `size` bytes, and the blocks end where `data` does (RFC 8878)."""
    if data[:4] != zstandard.FRAME_HEADER:
        return False
    try:
        header, at = zstandard.get_frame_parameters(data), zstandard.frame_header_size(data)
    except zstandard.ZstdError:
        return False
    if header.dict_id or header.content_size not in (size, zstandard.CONTENTSIZE_UNKNOWN):
        return False
    while at + 3 <= len(data):
        block = int.from_bytes(data[at : at + 3], "little")
        last, kind, length = block & 1, block >> 1 & 3, block >> 3
        if kind == 3 or length > zstandard.BLOCKSIZE_MAX:
            return False
        at += 3 + (1 if kind == 1 else length)  # a block of kind 1 repeats one byte
        if last:
            return at + 4 * header.has_checksum == len(data)
    return False


def _is_one_gzip_member(data: memoryview, size: int) -> bool:
    """Whether it starts as a member does, and ends with the size of the whole (RFC 1952)."""
    starts = len(data) > 18 and data[:3] == b"\x1f\x8b\x08" and data[3] < 32
    return starts and int.from_bytes(data[-4:], "little") == size
