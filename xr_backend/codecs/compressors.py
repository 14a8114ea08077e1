"""The general compressors other than zstd and blosc."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xr_backend.codecs.base import Bytes, BytesCodec, Configuration, Size, corrupt, undecodable

_GZIP = b"\x1f\x8b"
_FIRST_STEP, _LAST_STEP = 2**10, 2**20


def _drain(name: str, start: Callable[[], Any], failure: Any, data: Bytes, size: Size) -> Bytes:
    """Decode streams that follow one another, and stop as soon as they pass `size`."""
    data, out, at = memoryview(data), bytearray(), 0
    try:
        while True:
            stream, step = start(), _FIRST_STEP  # a stream copies the input that it does not use
            while not stream.eof:
                if not (part := data[at : at + step]):
                    raise corrupt(f"A {name} chunk is cut short.")
                out += stream.decompress(part, size.most + 1 - len(out))
                if len(out) > size.most:
                    return out
                at, step = at + len(part), min(2 * step, _LAST_STEP)
            at -= len(stream.unused_data)
            if at == len(data):
                return out
    except failure as error:
        raise undecodable(name, error) from None


@dataclass(frozen=True)
class Deflate(BytesCodec):
    name: str  # of the wrapper: "gzip" or "zlib"
    level: int = 5

    @property
    def detects_damage(self) -> bool:
        return True

    def configuration(self) -> Configuration:
        return {"level": self.level}

    def decode(self, data: Bytes, size: Size) -> Bytes:
        from isal import igzip_lib as isal

        if size.exact:  # then it is nearly always one stream, which ISA-L decodes fastest
            stream = isal.IgzipDecompressor(
                isal.DECOMP_GZIP if data[:2] == _GZIP else isal.DECOMP_ZLIB
            )
            with suppress(isal.IsalError):  # type: ignore[arg-type]
                out = stream.decompress(data, size.most + 1)
                if stream.eof and len(out) == size.most and stream.unused_data[:2] != _GZIP:
                    return out
        # zlib reads the rest, or says what is wrong. 47 makes it take either wrapper.
        return _drain(self.name, lambda: zlib.decompressobj(47), zlib.error, data, size)

    def encode(self, data: Bytes) -> Bytes:
        import deflate

        compress = deflate.gzip_compress if self.name == "gzip" else deflate.zlib_compress
        return compress(data, self.level)


@dataclass(frozen=True)
class Bz2(BytesCodec):
    name = "bz2"

    level: int = 1

    @property
    def detects_damage(self) -> bool:
        return True

    def configuration(self) -> Configuration:
        return {"level": self.level}

    def decode(self, data: Bytes, size: Size) -> Bytes:
        import bz2

        return _drain(self.name, bz2.BZ2Decompressor, OSError, data, size)

    def encode(self, data: Bytes) -> Bytes:
        import bz2

        return bz2.compress(data, self.level)


@dataclass(frozen=True)
class Lzma(BytesCodec):
    name = "lzma"

    format: int = 1  # 1 for .xz, 2 for .lzma, 3 for a raw stream, which alone needs `filters`
    preset: int | None = None
    filters: tuple[tuple[tuple[str, int], ...], ...] = ()

    def configuration(self) -> Configuration | None:
        return None if self.filters else {"format": self.format, "preset": self.preset}

    def decode(self, data: Bytes, size: Size) -> Bytes:
        import lzma

        def start() -> lzma.LZMADecompressor:
            if self.format != lzma.FORMAT_RAW:
                return lzma.LZMADecompressor(memlimit=2**28 + size.most)
            return lzma.LZMADecompressor(self.format, filters=list(map(dict, self.filters)))

        return _drain(self.name, start, lzma.LZMAError, data, size)

    def encode(self, data: Bytes) -> Bytes:
        import lzma

        if self.filters:
            return lzma.compress(data, self.format, filters=list(map(dict, self.filters)))
        return lzma.compress(data, self.format, preset=self.preset)


@dataclass(frozen=True)
class Lz4(BytesCodec):
    """numcodecs' format: the decoded size, and then one raw block."""

    name = "lz4"

    acceleration: int = 1

    def configuration(self) -> Configuration:
        return {"acceleration": self.acceleration}

    def decode(self, data: Bytes, size: Size) -> Bytes:
        size.require(declared := int.from_bytes(data[:4], "little"))
        if declared > 255 * len(data):
            raise corrupt(f"An lz4 chunk of {len(data)} bytes cannot hold {declared}.")
        self.decode_into(data, out := memoryview(bytearray(declared)))
        return out

    def decode_into(self, data: Bytes, out: memoryview) -> None:
        from numcodecs import lz4

        Size(len(out)).require(int.from_bytes(data[:4], "little"))
        try:
            lz4.decompress(data, out)
        except (RuntimeError, ValueError) as error:
            raise undecodable(self.name, error) from None

    def encode(self, data: Bytes) -> Bytes:
        from numcodecs import lz4

        return lz4.compress(data, self.acceleration)
