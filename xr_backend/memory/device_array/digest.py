"""A digest of a block's values, taken on its device, by which Dask names it without a download."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from xr_backend.memory.cuda import dense, download, plain

_SUMS = 2**16  # which are worked out side by side

# Each word is mixed with its place by SplitMix64's finaliser, in two ways, and the results added.
_KERNEL = cupy.ElementwiseKernel(
    "raw T words, int64 count",
    "uint64 total",
    """
    total = 0;
    for (ptrdiff_t n = i / 2; n < count; n += _ind.size() / 2)
      total += mix(mix((2 * n + i % 2 + 1) * 0x9e3779b97f4a7c15ull) ^ words[n]);
    """,
    "xr_backend_digest",
    preamble="""
    __device__ unsigned long long mix(unsigned long long x) {
      x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
      x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
      return x ^ (x >> 31);
    }
    """,
)


def digest(block: Any) -> bytes:
    """16 bytes, which tell apart the values that an analysis meets, though not an attacker's."""
    if not block.size:
        return b""
    with block.device:
        words = dense(plain(block), "C").reshape(-1).view(f"u{min(block.itemsize, 8)}")
        sums = _KERNEL(words, words.size, cupy.empty((min(words.size, _SUMS), 2), np.uint64))
        return download(sums.sum(0)).tobytes()
