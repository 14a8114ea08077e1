"""A `Transform`, carried out by place.cu, which gathers values, converts and scatters them."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing.positions import as_array
from xr_backend.memory.cuda import fits_device
from xr_backend.memory.pinned import send
from xr_backend.read.cuda.launch import THREADS, as_argument, grid_for, launch
from xr_backend.read.transform import Transform, swapped_width

MAX_MISSING = 8
_COPY, _TRUTH, _FILL, _UNPACK = 0, 1, 2, {"i": 3, "u": 4, "f": 5}
_MOVE, _AXIS = struct.Struct("=2q2Iq"), struct.Struct("=9I4x3q")
_MOST_ITEMS = 2**31 - 1
_SMALL_TABLE = 8 * THREADS  # bytes that go with the launch, and need no upload


class Walk(NamedTuple):
    """Some positions along an axis whose items are `stride` bytes apart.

    A source's may have a `size`: the axis is made of chunks of so many items, `chunk_stride` apart.
    """

    positions: range | NDArray[np.intp]
    stride: int
    size: int = 0
    chunk_stride: int = 0

    def offsets(self, positions: Any) -> Any:
        chunk = positions // self.size if self.size else 0
        return chunk * self.chunk_stride + (positions - chunk * self.size) * self.stride


class Box(NamedTuple):
    """Items in device memory: the outer product of the walks, from `address`."""

    address: int
    walks: Sequence[Walk]

    @classmethod
    def of(cls, block: Any, index: Sequence[range | NDArray[np.intp]] | None = None) -> Box:
        """All of a CuPy array, or these positions along each of its axes."""
        index = list(map(range, block.shape)) if index is None else index
        return cls(block.data.ptr, list(map(Walk, index, block.strides)))

    def cut(self, axis: int, part: slice) -> Box:
        walks = list(self.walks)
        walks[axis] = walks[axis]._replace(positions=walks[axis].positions[part])
        return Box(self.address, walks)


@dataclass(frozen=True)
class Rule:
    """What becomes of each value, as the kernel takes it."""

    action: int
    source_size: int
    target_size: int
    swapped: int = 0
    fill: bytes = b""
    single: bool = False
    quieting: bool = False
    scale: float | None = None
    offset: float | None = None
    missing: tuple[float, ...] = ()

    @classmethod
    def copying(cls, dtype: np.dtype) -> Rule:
        """Copy values of this type, into native byte order. A boolean becomes 0 or 1."""
        action = _TRUTH if dtype.kind == "b" else _COPY
        return cls(action, dtype.itemsize, dtype.itemsize, swapped_width(dtype))

    @classmethod
    def filling(cls, value: NDArray[Any], *, masked: bool = False) -> Rule:
        """Write `value` everywhere, or only where the source, a boolean, is true."""
        return cls(_FILL, int(masked), value.itemsize, fill=value.tobytes())

    @functools.cached_property
    def struct(self) -> bytes:
        return struct.pack(
            f"=4q16s4q2dq{MAX_MISSING}d",
            *(self.action, self.source_size, self.target_size, self.swapped, self.fill),
            *(self.single, self.quieting, self.scale is not None, self.offset is not None),
            *(0.0 if value is None else value for value in (self.scale, self.offset)),
            len(self.missing),
            *(self.missing + (0.0,) * MAX_MISSING)[:MAX_MISSING],
        )


@functools.lru_cache(maxsize=64)
def rule_of(transform: Transform, stored: np.dtype) -> Rule | None:
    """The transform, for values that are in the byte order of `stored`.

    None if the kernel cannot promise NumPy's bits, as where arithmetic would make a NaN.
    """
    packed, work, dtype = transform.packed, transform.work, transform.dtype
    if transform.steps or not fits_device(packed):
        return None
    if work is None:
        return Rule.copying(stored)

    def operand(value: Any) -> Any:
        with np.errstate(over="ignore"):
            return None if value is None else float(np.result_type(work, value).type(value))

    scale, offset = operand(transform.scale), operand(transform.offset)
    finite = all(math.isfinite(value) for value in (scale, offset) if value is not None)
    if not finite or scale == 0 or len(transform.missing) > MAX_MISSING:
        return None
    converts = max(packed.itemsize, 4) != work.itemsize or work != dtype
    return Rule(
        _UNPACK[packed.kind],
        packed.itemsize,
        dtype.itemsize,
        swapped_width(stored),
        single=work.itemsize == 4,
        quieting=converts or scale is not None or offset is not None,
        scale=scale,
        offset=offset,
        missing=tuple(
            map(operand if transform.packed_missing is None else float, transform.missing)
        ),
    )


def place(moves: Iterable[tuple[Box, Box]], rule: Rule) -> None:
    """Queue one launch on the current stream, from each source to its target.

    The caller keeps the boxes' memory alive for it.
    """
    table = _Table()
    for source, target in moves:
        table.add(source, target)
    if count := len(table.moves):
        packed, there = b"".join([table.shapes, *table.moves]), 0
        if len(packed) > _SMALL_TABLE:
            packed, there = b"", send(np.frombuffer(packed, np.uint8))
        small = as_argument(packed.ljust(_SMALL_TABLE, b"\0"))
        arguments = there, small, len(table.shapes), count, as_argument(rule.struct)
        launch("read/cuda/place.cu", "place", grid_for(count, table.items), *arguments)


class _Table:
    """Moves as the kernel takes them. Most have one shape, which is then there once."""

    def __init__(self) -> None:
        self.moves: list[bytes] = []
        self.shapes = bytearray(8)  # so that nothing is at 0
        self.items = 0
        self._known: dict[bytes, int] = {}

    def add(self, source: Box, target: Box) -> None:
        lengths = [len(walk.positions) for walk in source.walks]
        if (count := math.prod(lengths)) > _MOST_ITEMS:
            axis = lengths.index(max(lengths))
            for half in slice(lengths[axis] // 2), slice(lengths[axis] // 2, None):
                self.add(source.cut(axis, half), target.cut(axis, half))
        elif count:
            start, end, axes = source.address, target.address, []
            for read, write in zip(source.walks, target.walks, strict=True):
                start += read.offsets(int(read.positions[0]))
                end += write.offsets(int(write.positions[0]))
                if len(read.positions) > 1:
                    axes.append((abs(write.stride), self._axis(read, write)))
            # Neighbouring threads should write neighbouring items.
            shape = self._at(b"".join([axis for _, axis in sorted(axes)]))
            self.moves.append(_MOVE.pack(start, end, count, len(axes), shape))
            self.items += count

    def _axis(self, read: Walk, write: Walk) -> bytes:
        """Its offsets are from those of the first positions."""
        first = step = from_list = to_list = from_step = to_step = jump = 0
        positions, size = read.positions, read.size or 1
        crosses = read.size and positions[0] // size != positions[-1] // size
        if isinstance(positions, range) and not crosses:
            from_step, size = positions.step * read.stride, 1
        elif (
            isinstance(positions, range) and max(positions[0], positions[-1]) + size <= _MOST_ITEMS
        ):
            from_step, jump = positions.step * read.stride, read.chunk_stride - size * read.stride
            first, step = positions[0] % size, abs(positions.step)
            if positions.step < 0:  # then it counts from the end of its first chunk
                first, jump = size - 1 - first, -jump
        else:
            from_list, size = self._listed(read), 1
        if isinstance(write.positions, range):
            to_step = write.positions.step * write.stride
        else:
            to_list = self._listed(write)
        return _AXIS.pack(
            *(*_divisor(len(positions)), *_divisor(size), len(positions), first, step),
            *(from_list, to_list, from_step, to_step, jump),
        )

    def _listed(self, walk: Walk) -> int:
        offsets = walk.offsets(as_array(walk.positions).astype(np.int64))
        return self._at((offsets - offsets[0]).tobytes())

    def _at(self, content: bytes) -> int:
        if (at := self._known.get(content)) is None:
            at = self._known[content] = len(self.shapes)
            self.shapes += content
        return at


def _divisor(number: int) -> tuple[int, int]:
    """`n * factor >> shift` is `n // number` below 2**31 (Granlund and Montgomery, 1994)."""
    shift = 31 + (number - 1).bit_length()
    return -(-(1 << shift) // number), shift
