"""Where the chunks of a source are decompressed on their way to a GPU, and why."""

from __future__ import annotations

from typing import NamedTuple

from dask.utils import format_bytes

from xr_backend.kernels.native import Codec
from xr_backend.read.cuda import nvcomp
from xr_backend.read.cuda.framing import Framing, Undecodable, framing_of
from xr_backend.read.cuda.place import rule_of
from xr_backend.read.source import Source

# Both come from others' figures, which docs/gpu-decompression.md gives.
LEAST_CHUNK_BYTES = 2**20
MOST_DEFLATED_BYTES = 2**22


class Choice(NamedTuple):
    reason: str
    framing: Framing | None = None  # None for the host
    refused: bool = False  # whether the device was asked for, and cannot do it


def choose(source: Source) -> Choice:
    array, wish = source.array, source.array.options.decompress
    if wish == "host":
        return Choice("decompress='host'")
    try:
        if not transforms_on_device(source):
            raise Undecodable("its attributes call for a decoding step that runs on the host")
        if array.options.chunk_cache:
            raise Undecodable("chunk_cache keeps decoded chunks on the host")
        framing = framing_of(array.meta)
    except Undecodable as reason:
        return Choice(str(reason), refused=wish == "device")
    if framing is None:
        return Choice("its chunks are not compressed")
    if wish == "device":
        return Choice("decompress='device'", framing)
    return _by_merit(framing, array.largest_chunk)


def transforms_on_device(source: Source) -> bool:
    """Whether the kernel can carry out the source's transform. If not, only the host can."""
    return rule_of(source.transform, source.array.meta.dtype) is not None


def _by_merit(framing: Framing, size: int) -> Choice:
    chunks = f"its chunks of {format_bytes(size)}"
    if not framing.checksums:
        return Choice("no checksum follows its compressor, and nvCOMP is not safe on damaged data")
    if size < LEAST_CHUNK_BYTES:
        return Choice(f"{chunks} are under {format_bytes(LEAST_CHUNK_BYTES)}, too small to gain")
    if framing.codec is Codec.ZLIB_OR_GZIP and size > MOST_DEFLATED_BYTES:
        most = format_bytes(MOST_DEFLATED_BYTES)
        return Choice(f"{chunks} are over {most}, too few deflate streams to keep a GPU busy")
    if not nvcomp.is_installed():
        return Choice("nvCOMP is not installed")
    name = framing.checksums[-1].name
    return Choice(f"{chunks} should gain, and the host checks their {name} first", framing)
