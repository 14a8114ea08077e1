"""A fold, carried out by fold.cu."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from xr_backend.memory.cuda import is_on_device, load_cupy
from xr_backend.memory.pinned import send
from xr_backend.read.cuda.launch import as_argument, blocks_across, launch
from xr_backend.read.cuda.place import rule_of
from xr_backend.reduce.fold import MOST_AXES, Job

_BUSY = 2**17  # about as many threads as a large GPU runs at once
_FEWEST, _FAN_IN = 16, 64  # the values that a thread takes, and the parts that it joins


class _Dim(NamedTuple):
    """An axis, and the bytes between its items in each array."""

    length: int
    values: int
    weights: int
    totals: int


def add_on_device(job: Job) -> None:
    """Queue it on the current stream of the current device. The job must have terms."""
    fold, totals, values, transform, weights, terms = job
    rule = rule_of(transform.widening, values.dtype)
    assert terms is not None
    assert rule is not None
    count = terms.table.shape[1]
    table, cells = (None, None) if job.is_one_term else map(_there, (terms.table, terms.cells))
    steps = _steps(values), _steps(weights, values.ndim - 1), _steps(totals)[1:]
    dims = _joined(map(_Dim, values.shape[:-2], *steps))
    kept, reduced = ([dim for dim in dims if bool(dim.totals) == keep] for keep in (True, False))
    each, depth = (math.prod(dim.length for dim in some) for some in (kept, reduced))
    if not count or not terms.longest:
        return
    fastest = min((abs(dim.values) for dim in kept), default=math.inf)
    others = [dim.values for dim in reduced] + [steps[0][-1]] * (terms.longest > 1)
    argument = as_argument(
        struct.pack(
            "=23q2d",
            *(0 if array is None else array.data.ptr for array in (values, weights, totals)),
            *(0 if array is None else array.data.ptr for array in (table, cells)),
            *(0 if table is None else table.strides[0] // 8, terms.first_patch, count),
            *(totals.shape[-1], each, depth, len(kept), len(reduced)),
            *(*steps[0][-2:], steps[1][-1], steps[2][-1], totals.strides[0]),
            any(abs(step) < fastest for step in others),
            terms.one_each,
            *(fold.kind, fold.outside, fold.masks, fold.low, fold.high),
        )
        + rule.struct
        + _packed(kept)
        + _packed(reduced)
    )

    def room(parts: int) -> Any:
        return load_cupy().empty((fold.planes, count, parts, each))

    parts = max(1, min(_BUSY // (count * each), depth * terms.longest // _FEWEST))
    _launch("take", count * parts * each, argument, found := room(parts), parts)
    while parts > _FAN_IN:
        fewer = -(-parts // _FAN_IN)
        _launch("join", count * fewer * each, argument, found, parts, joined := room(fewer), fewer)
        found, parts = joined, fewer
    _launch("finish", totals.shape[-1] * each, argument, found, parts)


def _there(table: Any) -> Any:
    return table if table is None or is_on_device(table) else send(table)


def _steps(array: Any, ndim: int = 0) -> list[int]:
    """Its strides, which are 0 along the axes that broadcast."""
    if array is None:
        return [0] * ndim
    return [step * (length > 1) for length, step in zip(array.shape, array.strides, strict=True)]


def _joined(dims: Iterable[_Dim]) -> list[_Dim]:
    """In the order of the values' memory, fastest first, and as one where they follow on."""
    joined: list[_Dim] = []
    for dim in sorted((dim for dim in dims if dim.length > 1), key=lambda dim: abs(dim.values)):
        if joined and dim[1:] == tuple(joined[-1].length * step for step in joined[-1][1:]):
            joined[-1] = joined[-1]._replace(length=joined[-1].length * dim.length)
        else:
            joined.append(dim)
    return joined


def _packed(dims: list[_Dim]) -> bytes:
    numbers = [number for dim in dims for number in dim]
    return struct.pack(f"={4 * MOST_AXES}q", *numbers, *[0] * (4 * MOST_AXES - len(numbers)))


def _launch(name: str, threads: int, *arguments: Any) -> None:
    launch("reduce/fold.cu", name, (blocks_across(threads),), *arguments)
