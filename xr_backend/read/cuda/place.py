"""A `Transform`, carried out by place.cu, which gathers values, converts and scatters them."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.memory.cuda import fits_device, load_cupy
from xr_backend.read.transform import Transform
from xr_backend.runtime import tally

MAX_RANK = MAX_MISSING = 8
_COPY, _TRUTH, _FILL, _UNPACK = 0, 1, 2, {"i": 3, "u": 4, "f": 5}
_AXIS = struct.Struct("=13q")
_THREADS, _ITEMS_PER_THREAD, _MAX_BLOCKS = 256, 8, 2**16


class Walk(NamedTuple):
    """Some positions along an axis whose items are `stride` bytes apart.

    If it has a `size`, the axis is made of chunks of so many items, `chunk_stride` bytes apart.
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
        return cls(action, dtype.itemsize, dtype.itemsize, _swapped(dtype))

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
        _swapped(stored),
        single=work.itemsize == 4,
        quieting=converts or scale is not None or offset is not None,
        scale=scale,
        offset=offset,
        missing=tuple(
            map(operand if transform.packed_missing is None else float, transform.missing)
        ),
    )


def place(source: Box, target: Box, rule: Rule) -> None:
    """Queue the move on the current stream. The caller keeps both boxes' memory alive for it."""
    start, end, axes = source.address, target.address, []
    for read, write in zip(source.walks, target.walks, strict=True):
        if len(read.positions) == 1:
            start += read.offsets(int(read.positions[0]))
            end += write.offsets(int(write.positions[0]))
        else:
            axes.append((read, write))
    # Neighbouring threads should write neighbouring items.
    axes.sort(key=lambda pair: abs(pair[1].stride))
    if len(axes) <= MAX_RANK:
        return _launch(start, end, axes, rule)
    reads, writes = zip(*axes[:-1], strict=True)
    read, write = axes[-1]
    for here, there in zip(read.positions, write.positions, strict=True):
        here, there = start + read.offsets(int(here)), end + write.offsets(int(there))
        place(Box(here, reads), Box(there, writes), rule)


def send(values: NDArray[Any]) -> Any:
    """Queue the upload of a small table. CUDA has read pageable memory when the call returns."""
    cupy, values = load_cupy(), np.asarray(values, order="C")
    table = cupy.empty(values.shape, values.dtype)
    table.data.copy_from_host_async(values.ctypes.data, values.nbytes)
    tally.add(uploads=1)
    return table


def kernel_source(module: str = __name__, name: str = "place.cu") -> str:
    """A kernel's file, after the one that holds the transform."""
    own, shared = (files(each.rpartition(".")[0]) for each in (module, __name__))
    return shared.joinpath("transform.cu").read_text() + own.joinpath(name).read_text()


def as_argument(job: bytes) -> NDArray[Any]:
    """A structure that a kernel takes by value."""
    return np.frombuffer(job, [("words", "int64", (len(job) // 8,))])


def _launch(start: int, end: int, axes: list[tuple[Walk, Walk]], rule: Rule) -> None:
    count = math.prod(len(read.positions) for read, _ in axes)
    if not count:
        return
    tables = []  # CuPy's pool reuses them only for later work on this stream

    def fields(walk: Walk) -> tuple[int, ...]:
        if isinstance(walk.positions, range):
            return 0, walk.positions.start, walk.positions.step, *walk[1:]
        tables.append(send(walk.offsets(walk.positions.astype(np.int64))))
        return tables[-1].data.ptr, 0, 0, 0, 0, 0

    walks = b"".join(_AXIS.pack(len(a.positions), *fields(a), *fields(b)) for a, b in axes)
    job = struct.pack("=4q", start, end, count, len(axes)) + rule.struct
    job += walks.ljust(MAX_RANK * _AXIS.size, b"\0")
    blocks = min(-(-count // (_THREADS * _ITEMS_PER_THREAD)), _MAX_BLOCKS)
    _kernel()((blocks,), (_THREADS,), (as_argument(job),))


@functools.cache
def _kernel() -> Any:
    return load_cupy().RawKernel(kernel_source(), "place")


def _swapped(dtype: np.dtype) -> int:
    return 0 if dtype.isnative else dtype.itemsize // (2 if dtype.kind == "c" else 1)
