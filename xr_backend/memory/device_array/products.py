"""Sums of products, such as a weighted mean's, in one pass and in double precision.

cuBLAS would first want both operands copied into matrices of one type. That pays only when each
value is used many times, so CuPy gets just those cases.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

_MAX_USES = 64  # of each value of the largest operand

Labels = Sequence[Hashable]


def einsum(subscripts: str, *operands: Any, dtype: Any = None, optimize: Any = False) -> Any:
    terms, arrow, result = subscripts.replace(" ", "").partition("->")
    inputs = [_labels(term, x.ndim) for term, x in zip(terms.split(","), operands, strict=True)]
    counts = Counter(label for labels in inputs for label in labels)
    loose = sorted(label for label in counts if isinstance(label, int))
    if not arrow:
        result = "..." + "".join(sorted(x for x in counts if isinstance(x, str) and counts[x] == 1))
    if loose and "..." not in result:
        raise ValueError("the result has no place for the operands' leading axes")
    output = _labels(result, len(result.replace("...", "")) + len(loose))
    if dtype is not None and not all(np.can_cast(x.dtype, dtype) for x in operands):
        raise TypeError(f"the operands do not fit {dtype}")
    total = _contract(operands, inputs, output, dtype, broadcast=True)
    if total is None:
        return cupy.einsum(subscripts, *operands, dtype=dtype, optimize=optimize)
    return total


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    ours, theirs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    ours, theirs = normalize_axis_tuple(ours, a.ndim), normalize_axis_tuple(theirs, b.ndim)
    paired = dict(zip(theirs, ours, strict=True))
    inputs = [[*range(a.ndim)], [paired.get(axis, a.ndim + axis) for axis in range(b.ndim)]]
    output = [label for labels in inputs for label in labels if label not in ours]
    total = _contract((a, b), inputs, output)
    return cupy.tensordot(a, b, (ours, theirs)) if total is None else total


def dot(a: Any, b: Any, out: Any = None) -> Any:
    if out is not None:
        return cupy.dot(a, b, out)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


def matmul(a: Any, b: Any) -> Any:
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError("the shapes do not match")
    rows, columns = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return einsum(f"...{rows}j,...j{columns}->...{rows}{columns}", a, b)


def _labels(term: str, ndim: int) -> list[Any]:
    """A letter for each axis, or for one that `...` stands for, its place from the last of them."""
    before, dots, after = term.partition("...")
    return [*before, *range(len(before + after) - ndim if dots else 0, 0), *after]


def _contract(
    operands: Sequence[Any],
    inputs: Sequence[Labels],
    output: Labels,
    dtype: Any = None,
    broadcast: bool = False,
) -> Any:
    """The operands' product, summed over the labels not in `output`. None if CuPy is to do it."""
    dtype = np.dtype(dtype or np.result_type(*(x.dtype for x in operands)))
    lengths: dict[Hashable, int] = {}
    for x, labels in zip(operands, inputs, strict=True):
        for label, length in zip(labels, x.shape, strict=True):
            known = lengths.setdefault(label, length)
            if known != length and not (broadcast and 1 in (known, length)):
                raise ValueError("the shapes do not match")
            lengths[label] = known if length == 1 else length
    summed = [label for label in lengths if label not in output]
    order = [*output, *summed]
    regular = len(order) == len(lengths) and all(len({*each}) == len(each) for each in inputs)
    uses = math.prod(lengths.values()) / max(1, *(x.size for x in operands))
    if not regular or dtype.kind not in "biuf" or uses > _MAX_USES:
        return None

    spread = [
        x.transpose([labels.index(label) for label in order if label in labels])[
            tuple(slice(None) if label in labels else None for label in order)
        ]
        for x, labels in zip(operands, inputs, strict=True)
    ]
    wide = np.dtype(float if dtype.kind == "f" else np.int64)
    *others, largest = sorted(spread, key=lambda x: x.size)
    times = functools.partial(cupy.multiply, dtype=wide, casting="unsafe")
    weights = functools.reduce(times, others) if others else cupy.ones((), wide)
    if not summed:
        return times(largest, weights).astype(dtype, copy=False)
    # One axis first: CuPy gives each result one block of threads, and so needs many results.
    first = max(reversed(range(len(output), len(order))), key=lambda axis: lengths[order[axis]])
    total = _kernel(wide.name)(largest, weights, axis=first)
    if len(summed) > 1:
        total = total.sum(tuple(range(len(output), total.ndim)))
    return total.astype(dtype, copy=False)


@functools.cache
def _kernel(wide: str) -> Any:
    kind = "double" if wide == "float64" else "long long"
    product = f"({kind})x * ({kind})y"
    return cupy.ReductionKernel(
        "X x, Y y", f"{wide} total", product, "a + b", "total = a", "0", "xr_backend_dot"
    )
