"""The compiled module, if it was built, and the form that it takes its arguments in."""

from __future__ import annotations

import threading
from enum import IntEnum
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from xr_backend.kernels.libraries import addresses
from xr_backend.runtime import tally
from xr_backend.runtime.options import Options

MOST_AXES, MOST_MISSING, MOST_PLANES = 32, 8, 255
CHECKSUMS = None, "crc32c", "fletcher32"


class Codec(IntEnum):
    """Those up to `BLOSC` can be a chunk's, and the others lie within those."""

    RAW = 0
    ZSTD = 1
    SIZED_LZ4 = 2
    ZLIB_OR_GZIP = 3
    BLOSC = 4
    LZ4 = 6
    ZLIB = 7
    GZIP = 8


class Codecs(NamedTuple):
    codec: Codec
    checksum: int = 0  # at the end: its place in `CHECKSUMS`
    shuffled: int = 0  # the item size of a byte shuffle before the codec, or 0


class Format(NamedTuple):
    """How chunks are stored."""

    codecs: Codecs
    fill: bytes  # one item, as it would be stored
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in items


class Rule(NamedTuple):
    """What becomes of each item."""

    swapped: int = 0  # the width of the words whose bytes are reversed, or 0
    types: str = ""  # to unpack: the packed, work and result types, as `struct` spells them
    scale: float | None = None
    offset: float | None = None
    missing: tuple[float, ...] = ()


Run = tuple[tuple[int, ...], int, tuple[Any, ...], Any]
"""A plan's run: its axes, its number of chunks, and its positions in those and in the block."""

_thread = threading.local()


@cache
def _load() -> tuple[Any, str]:
    """The module, or else why there is none."""
    try:
        module = import_module("xr_backend.kernels._native")
    except ModuleNotFoundError:
        return None, "since none were built"
    except ImportError as error:
        return None, f"since the compiled ones do not load ({error})"
    module.link(addresses())
    return module, ""


def _module() -> Any:
    return _load()[0]


def is_built() -> bool:
    return _module() is not None


def in_use(options: Options) -> bool:
    return options.kernels == "compiled" and is_built()


def describe(options: Options) -> str:
    """Which path reads take, and why."""
    if in_use(options):
        return "compiled"
    return "numpy, " + ("as set" if options.kernels == "numpy" else _load()[1])


def fold(kind: tuple[Any, ...], rule: Rule, *arrays: Any) -> None:
    """Add to totals. The arrays are the values, the weights or None, the totals, the table of
    terms, and their cells or None, as `reduce.fold.Terms` describes them. The rule must unpack."""
    _module().fold(kind, rule, *arrays)


def stage(
    codecs: Codecs, size: int, stride: int, alignments: tuple[int, int], *chunks: Any, room: Any
) -> tuple[bytes, bytes] | None:
    """Copy the streams of chunks, given as for `Placing.from_buffers`, into `room`. Gives the two
    tables of `read.cuda.streams.Streams`, or None if any chunk is unusual."""
    return _module().stage(codecs, size, stride, alignments, *chunks, room)


def read_files(paths: bytes, largest: int, room: memoryview, places: Any) -> None:
    """Read files into `room`. `places` has a row for each, which is set as a column is for
    `Placing.from_buffers`, unless the file is left for Python to read."""
    requests, nbytes = _module().read_files(paths, largest, room, places)
    tally.add(requests=requests, bytes_read=nbytes)


class Placing:
    """Decodes the runs' product of chunks, and puts their wanted values in the block.

    Each method gives how many chunks were present, or None if the tile is for the NumPy path.
    """

    __slots__ = ("_tile",)

    def __init__(self, format: Format, rule: Rule, runs: list[Run], block: Any) -> None:
        self._tile = format, rule, runs, block

    def from_buffers(self, buffers: list[Any], places: Any) -> int | None:
        """`places` has three rows of int64, and a column for each chunk: its buffer, or -1 if it
        is absent, and its start and stop in that."""
        return self._run(_module().from_buffers, buffers, places)

    def from_part(self, header: bytes, starts: list[int], blocks: list[Any]) -> int | None:
        """From some blocks of one chunk, and where each starts in the decoded bytes."""
        return self._run(_module().from_part, header, starts, blocks)

    def from_shard(self, descriptor: int, extents: Any, largest: int, gap: int) -> int | None:
        """`extents` has a row of offsets in an open file, and one of sizes; -1 if absent."""
        return self._run(_module().from_shard, descriptor, extents, largest, gap)

    def from_files(self, paths: bytes, largest: int, placed: bytearray) -> int | None:
        """From a file for each chunk. It marks those that it `placed`, also if not all were."""
        return self._run(_module().from_files, paths, largest, placed)

    def _run(self, function: Any, *source: Any) -> int | None:
        if (workspace := getattr(_thread, "workspace", None)) is None:
            workspace = _thread.workspace = _module().workspace()
        placed, chunks, requests, nbytes = function((workspace, *self._tile), *source)
        if requests:
            tally.add(requests=requests, bytes_read=nbytes)
        return chunks if placed else None
