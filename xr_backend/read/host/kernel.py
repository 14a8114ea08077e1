"""An array's codecs, a `Transform` and a tile, in the terms of the compiled kernel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.codecs.base import BytesCodec, Shape
from xr_backend.codecs.blosc import Blosc
from xr_backend.codecs.checksums import Checksum
from xr_backend.codecs.compressors import Deflate, Lz4
from xr_backend.codecs.filters import Shuffle
from xr_backend.codecs.zstd import Zstd
from xr_backend.kernels import native
from xr_backend.kernels.native import Codec, Codecs, Format, Placing, Rule
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Pieces
from xr_backend.read.transform import Transform, swapped_width

_CODECS = {
    Zstd: Codec.ZSTD,
    Blosc: Codec.BLOSC,
    Lz4: Codec.SIZED_LZ4,
    Deflate: Codec.ZLIB_OR_GZIP,
}
_CHECKSUMS = {Checksum(name): n for n, name in enumerate(native.CHECKSUMS) if name}
_LETTERS = {
    np.dtype(name): letter
    for name, letter in zip(
        ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"], "bBhHiIqQfd", strict=True
    )
}


def suits(array: StoredArray) -> bool:
    """Whether the kernel is in use, and takes values of this array's type and dimensions."""
    dtype, ndim = array.meta.dtype, len(array.meta.shape)
    plain = dtype.kind in "iufcmM" and dtype.isbuiltin != 2 and dtype.itemsize <= 16
    return plain and 0 < ndim <= native.MOST_AXES and native.in_use(array.options)


def rule_of(transform: Transform, stored: np.dtype, result: np.dtype) -> Rule | None:
    """From values in the byte order of `stored`. None if the kernel cannot promise NumPy's bits."""
    swapped = swapped_width(stored)
    if (work := transform.work) is None:
        return Rule(swapped) if result == stored.newbyteorder("=") else None
    if transform.packed not in _LETTERS or result not in _LETTERS or result.kind != "f":
        return None
    with np.errstate(over="ignore"):
        scale, offset = (
            None if value is None else float(work.type(value))
            for value in (transform.scale, transform.offset)
        )
    if not (math.isfinite(scale or 0) and math.isfinite(offset or 0)):
        return None  # which NaN comes out may differ
    types = "".join(_LETTERS[each] for each in (transform.packed, work, result))
    rule = Rule(swapped, types, scale, offset, transform.missing)
    return rule if len(rule.missing) <= native.MOST_MISSING else None


class ChunkKernel:
    """Decodes an array's stored chunks. What it gives as None is left to the NumPy path."""

    def __init__(self, array: StoredArray, codecs: Codecs) -> None:
        self._chain, self._codecs = array.meta.chain, codecs
        self.stored: np.dtype = array.meta.chain.stored_dtype
        self._fill = array.meta.fill.astype(self.stored).tobytes()
        self._formats: dict[Shape, Format] = {}

    @classmethod
    def of(cls, array: StoredArray) -> ChunkKernel | None:
        chain = array.meta.chain
        if suits(array) and chain.is_strided and (codecs := codecs_of(chain.decompressors)):
            return cls(array, codecs)
        return None

    def placing(self, tile: Tile, rule: Rule, block: Any) -> Placing:
        """What puts the tile's wanted values in the flat block."""
        shape = tile.chunk_shape
        if (format := self._formats.get(shape)) is None:
            strides = self._chain.strides(shape)
            format = self._formats[shape] = Format(self._codecs, self._fill, shape, strides)
        return Placing(format, rule, _runs(tile), block)

    def stack(self, tile: Tile, pieces: Pieces, room: NDArray[np.uint8]) -> int | None:
        """Put the chunks in `room`, decompressed, and say how many were present."""
        items = math.prod(tile.chunk_shape)
        format = Format(self._codecs, self._fill, (items,), (1,))
        every, block = range(tile.count * items), room.view(self.stored)
        runs: list[native.Run] = [((0,), tile.count, (every,), every)]
        return Placing(format, Rule(), runs, block).from_buffers(*pieces)


def place_stack(tile: Tile, stack: NDArray[Any], transform: Transform, block: Any) -> bool:
    """Place the wanted values of chunks that Python has decoded, if they lie one after another."""
    order = sorted(range(1, stack.ndim), key=stack.strides.__getitem__, reverse=True)
    dense = stack.transpose(0, *order)
    rule = rule_of(transform, stack.dtype, block.dtype)
    if rule is None or not dense.flags.c_contiguous:
        return False
    shape, size = stack.shape[1:], stack.nbytes // len(stack)
    steps = zip(stack.strides[1:], shape, strict=True)
    strides = tuple(step // stack.itemsize if length > 1 else 1 for step, length in steps)
    format = Format(Codecs(Codec.RAW), bytes(stack.itemsize), shape, strides)
    places = np.outer([0, size, size], range(len(stack))) + np.array([[0], [0], [size]])
    return Placing(format, rule, _runs(tile), block).from_buffers([dense], places) is not None


def _runs(tile: Tile) -> list[native.Run]:
    return [(run.axes, run.length, run.inside, run.target) for run in tile.runs]


def codecs_of(compressors: tuple[BytesCodec, ...]) -> Codecs | None:
    """If they are a shuffle, a compressor and a checksum that the kernel knows, or fewer."""
    rest, checksum, shuffled = list(compressors), 0, 0
    if rest and isinstance(rest[-1], Checksum) and rest[-1] in _CHECKSUMS:
        checksum = _CHECKSUMS[rest[-1]]
        rest.pop()
    if rest and isinstance(first := rest[0], Shuffle) and first.elementsize <= native.MOST_PLANES:
        shuffled = first.elementsize
        del rest[0]
    codec = _CODECS.get(type(rest[0])) if rest else Codec.RAW
    if codec is None or len(rest) > 1 or (shuffled and codec is Codec.BLOSC):
        return None
    return Codecs(codec, checksum, shuffled)
