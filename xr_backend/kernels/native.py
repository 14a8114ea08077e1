"""The compiled module, if it was built, and the form that it takes its arguments in."""

from __future__ import annotations

import threading
from enum import IntEnum
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from xr_backend.kernels.libraries import addresses
from xr_backend.runtime.options import Options

MOST_AXES, MOST_MISSING, MOST_PLANES = 32, 8, 255


class Codec(IntEnum):
    RAW = 0
    ZSTD = 1
    SIZED_LZ4 = 2
    ZLIB_OR_GZIP = 3
    BLOSC = 4


class Format(NamedTuple):
    """How chunks are stored."""

    codec: Codec
    checksum: bool  # CRC32C, at the end
    shuffled: int  # the item size of a byte shuffle before the codec, or 0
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
def _module() -> Any:
    try:
        module = import_module("xr_backend.kernels._native")
    except ImportError:
        return None
    module.link(addresses())
    return module


def in_use(options: Options) -> bool:
    return options.kernels == "compiled" and _module() is not None


def describe(options: Options) -> str:
    """Which path reads take, and why."""
    if in_use(options):
        return "compiled"
    return "numpy, " + ("as set" if options.kernels == "numpy" else "since none were built")


def place(
    format: Format, rule: Rule, runs: list[Run], block: Any, buffers: list[Any], places: Any
) -> int | None:
    """Decode the runs' product of chunks, and put their wanted values in the block.

    `places` has three rows of int64 and a column for each chunk: its buffer, or -1 if it is absent,
    and its start and stop in that. For a part of one chunk, the buffers are its header and its
    blocks, and `places` lists where each block starts in the decoded bytes.

    Gives the number of chunks that were present, or None if the tile is for the NumPy path.
    """
    module = _module()
    if (workspace := getattr(_thread, "workspace", None)) is None:
        workspace = _thread.workspace = module.workspace()
    return module.place(workspace, format, rule, runs, block, buffers, places)
