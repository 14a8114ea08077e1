"""Stand in for Thrust's sorts, which CuPy ships as GPU machine code.

As there, the sorts are stable, work along the last axis, and put NaN last.
"""

import ctypes
import math
from collections.abc import Callable

import numpy as np

from . import machine


def sort(dtype: np.dtype, data: int, keys: int, shape: tuple[int, ...]) -> None:
    _submit(data, lambda: _array(data, dtype, shape).sort(kind="stable"))


def argsort(dtype: np.dtype, order: int, data: int, keys: int, shape: tuple[int, ...]) -> None:
    def work() -> None:
        _array(order, np.intp, shape)[...] = _array(data, dtype, shape).argsort(kind="stable")

    _submit(data, work)


def _array(address: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    memory = ctypes.c_char * (math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(memory.from_address(address), dtype).reshape(shape)


def _submit(address: int, work: Callable[[], None]) -> None:
    import cupy

    if not address:  # an array of no values
        return
    host = machine.current()

    def opened() -> None:
        with host.arenas[host.device_of(address)].opened():
            work()

    with host.lock:
        host.submit(cupy.cuda.get_current_stream().ptr, opened)
