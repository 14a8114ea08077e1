"""Codecs that store four bytes of checksum beside the data."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import google_crc32c

from xr_backend.codecs.base import Bytes, BytesCodec, Configuration, Size, corrupt


def _fletcher32(data: Bytes, seed: int) -> int:
    from numcodecs.fletcher32 import Fletcher32

    return int.from_bytes(Fletcher32().encode(data)[-4:], "little") if len(data) else 0


def _lookup3(data: Bytes, seed: int) -> int:
    from numcodecs.jenkins import jenkins_lookup3

    return jenkins_lookup3(data, seed)


FUNCTIONS: dict[str, Callable[[Bytes, int], int]] = {
    "crc32c": lambda data, seed: google_crc32c.value(data),
    "crc32": lambda data, seed: zlib.crc32(data),
    "adler32": lambda data, seed: zlib.adler32(data),
    "fletcher32": _fletcher32,
    "jenkins_lookup3": _lookup3,
}


def usual_location(name: str) -> str:
    return "start" if name in ("crc32", "adler32") else "end"


@dataclass(frozen=True)
class Checksum(BytesCodec):
    name: str = "crc32c"
    at_end: bool = True
    seed: int = 0

    @property
    def detects_damage(self) -> bool:
        return True

    def configuration(self) -> Configuration | None:
        if self.name in ("fletcher32", "jenkins_lookup3"):  # which numcodecs puts only at the end
            settings = {} if self.name == "fletcher32" else {"initval": self.seed}
            return settings if self.at_end else None
        location = "end" if self.at_end else "start"
        return {} if location == usual_location(self.name) else {"location": location}

    def encoded_size(self, size: Size) -> Size:
        return Size(size.most + 4, size.exact)

    def strip(self, data: Bytes) -> memoryview:
        """The data without its checksum, which must be right. Nothing is copied."""
        data = memoryview(data)
        body, stored = (data[:-4], data[-4:]) if self.at_end else (data[4:], data[:4])
        if stored != self._of(body):
            raise corrupt(f"The {self.name} checksum does not match the stored bytes.")
        return body

    def decode(self, data: Bytes, size: Size) -> Bytes:
        return self.strip(data)

    def encode(self, data: Bytes) -> Bytes:
        return b"".join((data, self._of(data)) if self.at_end else (self._of(data), data))

    def _of(self, data: Bytes) -> bytes:
        return FUNCTIONS[self.name](data, self.seed).to_bytes(4, "little")
