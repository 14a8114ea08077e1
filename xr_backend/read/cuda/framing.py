"""Which arrays' codecs a GPU can undo."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.codecs.blosc import Blosc
from xr_backend.codecs.chain import Chain
from xr_backend.codecs.checksums import Checksum
from xr_backend.kernels.native import Codec, Codecs
from xr_backend.read.host.kernel import codecs_of

_FLETCHER32 = Checksum("fletcher32")


class Undecodable(Exception):
    """Why a GPU cannot decode an array. A signal, which never reaches a user."""


@dataclass(frozen=True)
class Framing:
    """A chain that a GPU can decode: transposes, bytes, a shuffle, one compressor, checksums."""

    chain: Chain
    shuffled: int  # the item size of a byte shuffle before the compressor, or 0
    codec: Codec
    checksums: tuple[Checksum, ...]  # of the compressed bytes
    for_kernel: Codecs | None  # those three, unless kernels/staging.c cannot check the checksums
    fletcher32: bool  # whether that checksum follows a chunk's values once it is decompressed

    @property
    def dtype(self) -> np.dtype:
        """In the stored byte order."""
        return self.chain.stored_dtype

    def strides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Those of a decompressed chunk, along the array's own axes."""
        return tuple(stride * self.dtype.itemsize for stride in self.chain.strides(shape))


def framing_of(meta: ArrayMeta) -> Framing | None:
    """None if there is nothing to decompress. Raises `Undecodable` if only the host can."""
    chain, checksums = meta.chain, list[Checksum]()
    steps = list(chain.decompressors)
    while steps and isinstance(last := steps[-1], Checksum):
        checksums.insert(0, last)
        steps.pop()
    # netCDF-C takes its checksum before it compresses.
    inside = steps[:1] == [_FLETCHER32] and not isinstance(steps[-1], Blosc)
    steps = steps[inside:]
    if not chain.is_strided or (codecs := codecs_of(tuple(steps))) is None:
        names = ", ".join(step.name for step in chain.steps)
        raise Undecodable(f"its codecs are {names}, which a GPU cannot undo")
    if codecs.codec is Codec.RAW:
        return None
    if isinstance(blosc := steps[0], Blosc) and blosc.cname in ("blosclz", "snappy"):
        raise Undecodable(f"a GPU cannot undo Blosc with {blosc.cname}")
    if chain.dtype.name == "bfloat16" and not chain.stored_dtype.isnative:
        raise Undecodable("it holds big-endian bfloat16")
    for_kernel = codecs_of((*steps, *checksums))
    return Framing(chain, codecs.shuffled, codecs.codec, tuple(checksums), for_kernel, inside)
