"""Ufuncs whose values in CuPy are not NumPy's, such as `1 // 0.1`, which is 10 there and not 9.

Each returns None for operands with which CuPy's own is right.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

_DIVMOD = cupy.ElementwiseKernel(
    "T a, T b",
    "T quotient, T rest",
    """
    T r = fmod(a, b), q = (a - r) / b;  // the remainder is exact, so q is almost a whole number
    if (r != 0 && (r < 0) != (b < 0)) r += b, q -= 1;
    rest = r == 0 ? copysign((T)0, b) : r;
    quotient = b == 0 ? a / b : q == 0 ? copysign((T)0, a / b) : floor(q) + (q - floor(q) > 0.5);
    """,
    "xr_backend_divmod",
)


def _divmod(a: Any, b: Any, part: slice = slice(None)) -> Any:
    if (dtype := _common_type(a, b)).kind != "f":
        return None
    wide = np.promote_types(dtype, np.float32)
    results = _DIVMOD(*(_cast(_cast(x, dtype), wide) for x in (a, b)))
    return [result.astype(dtype, copy=False) for result in results[part]]


def _left_shift(a: Any, b: Any) -> Any:
    return None if (fits := _fits(a, b)) is True else [(a << b) * fits]


def _right_shift(a: Any, b: Any) -> Any:
    if (fits := _fits(a, b)) is True:
        return None
    shifted = a >> b
    return [shifted * fits - cupy.logical_and(a < 0, cupy.logical_not(fits))]


def _power(a: Any, b: Any) -> Any:
    if _common_type(a, b).kind == "i" and np.any(b < 0):
        raise ValueError("an integer has no negative power")
    return [a**b] if type(b) in (int, float) else None  # which squares and takes roots without pow


def _fits(a: Any, b: Any) -> Any:
    """Where a shift by `b` leaves some bit of `a`. C leaves the others undefined."""
    fits = (b >= 0) & (b < 8 * _common_type(a, b).itemsize)
    return fits if isinstance(fits, cupy.ndarray) else bool(fits)


def _common_type(*operands: Any) -> np.dtype:
    return np.result_type(*(getattr(x, "dtype", x) for x in operands))


def _cast(operand: Any, dtype: np.dtype) -> Any:
    is_array = isinstance(operand, cupy.ndarray)
    return operand.astype(dtype, copy=False) if is_array else dtype.type(operand)


CORRECTED: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.divmod: _divmod,
    np.floor_divide: lambda a, b: _divmod(a, b, slice(1)),
    np.remainder: lambda a, b: _divmod(a, b, slice(1, 2)),
    np.left_shift: _left_shift,
    np.right_shift: _right_shift,
    np.power: _power,
}
