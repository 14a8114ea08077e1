"""Compiling and launching our CUDA kernels."""

from __future__ import annotations

import functools
from importlib.resources import files
from typing import Any

import numpy as np

from xr_backend.memory.cuda import load_cupy

THREADS = 256
_ITEMS_A_THREAD, _MOST_ACROSS, _MOST_DOWN = 8, 2**16, 2**16 - 1


def kernel_source(file: str) -> str:
    """A file of the package, after the one that holds the transform."""
    package = files("xr_backend")
    return "".join(package.joinpath(each).read_text() for each in ("read/cuda/transform.cu", file))


def launch(file: str, name: str, grid: tuple[int, ...], *arguments: Any) -> None:
    """Queue a kernel on the current stream. Whole numbers, such as addresses, have 64 bits."""
    given = tuple(np.int64(each) if isinstance(each, int) else each for each in arguments)
    _kernel(file, name)(grid, (THREADS,), given)


def blocks_across(threads: int) -> int:
    """A grid's width, for a kernel that could use so many threads, and strides if it has fewer."""
    return min(max(-(-threads // THREADS), 1), _MOST_ACROSS)


def grid_for(rows: int, items: int) -> tuple[int, int]:
    """For a kernel that strides down a table's rows, and across each one's share of the items."""
    return blocks_across(-(-items // (rows * _ITEMS_A_THREAD))), min(rows, _MOST_DOWN)


def as_argument(structure: bytes) -> Any:
    """A structure that a kernel takes by value."""
    return np.frombuffer(structure, [("words", "int64", (len(structure) // 8,))])


@functools.cache
def _kernel(file: str, name: str) -> Any:
    return load_cupy().RawKernel(kernel_source(file), name)
