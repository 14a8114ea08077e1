"""Reduce runs of an axis, each by itself.

CuPy has only `add.reduceat`, as differences of one running sum. There a NaN spoils every later run,
and float32 loses its digits.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from xr_backend.memory.device_array.operands import shared

# How each ufunc joins `a`, the result so far, and the next value `b`.
JOINS = {
    "add": "a + b",
    "multiply": "a * b",
    "maximum": "a != a || a > b ? a : b",
    "minimum": "a != a || a < b ? a : b",
    "fmax": "b != b || a > b ? a : b",
    "fmin": "b != b || a < b ? a : b",
    "logical_and": "a && b",
    "logical_or": "a || b",
    "logical_xor": "a != b",
    "bitwise_and": "a & b",
    "bitwise_or": "a | b",
    "bitwise_xor": "a ^ b",
}
_PIECE = 256  # values that one thread joins, at most

Integers = NDArray[np.intp]


def reduce_runs(
    ufunc: str, values: Any, axis: int, rows: Integers, lengths: Integers, dtype: np.dtype
) -> Any:
    """One result along `axis` for each run. `rows` lists the runs' members, and none is empty."""
    if dtype.kind not in ("biu" if ufunc.startswith("bitwise") else "biuf"):
        raise TypeError(f"there is no kernel for {ufunc} of {dtype}")
    front = cupy.moveaxis(values.astype(dtype, copy=False), axis, 0)
    table = front.reshape(len(front), math.prod(front.shape[1:]))
    wide = np.dtype(float) if dtype.kind == "f" else dtype
    while True:  # a long run is joined in pieces, and then its pieces are
        pieces = -(-lengths // _PIECE)
        starts = np.repeat(
            np.cumsum(lengths) - lengths - _PIECE * (np.cumsum(pieces) - pieces), pieces
        )
        bounds = np.append(starts + _PIECE * np.arange(len(starts)), len(rows))
        done = len(starts) == len(lengths)
        joined = cupy.empty((len(starts), table.shape[1]), dtype if done else wide)
        _kernel(ufunc, wide.kind == "f")(
            table, shared(rows), shared(bounds), table.shape[1], joined
        )
        if done:
            return cupy.moveaxis(joined.reshape(len(lengths), *front.shape[1:]), 0, axis)
        table, rows, lengths = joined, np.arange(len(starts)), pieces


@functools.cache
def _kernel(ufunc: str, in_double: bool) -> Any:
    kind = "double" if in_double else "R"
    return cupy.ElementwiseKernel(
        "raw T table, raw int64 rows, raw int64 bounds, int64 columns",
        "R joined",
        f"""
        const ptrdiff_t run = i / columns;
        ptrdiff_t at[] = {{(ptrdiff_t)rows[bounds[run]], (ptrdiff_t)(i % columns)}};
        {kind} a = table[at];
        for (ptrdiff_t n = bounds[run] + 1; n < bounds[run + 1]; n++) {{
          at[0] = rows[n];
          const {kind} b = table[at];
          a = {JOINS[ufunc]};
        }}
        joined = a;
        """,
        f"xr_backend_runs_{ufunc}",
    )
