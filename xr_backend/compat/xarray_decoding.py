"""What xarray has decided to do to a variable's raw values, read off its lazy wrappers.

These can go when its coders describe their work, and do not only wrap an array in it.
https://github.com/pydata/xarray/blob/main/xarray/coding/variables.py
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from xarray.coding import variables as coders
from xarray.coding.common import _ElementwiseFunctionArray
from xarray.coding.times import decode_cf_datetime
from xarray.core.indexing import LazilyIndexedArray

from xr_backend.compat.xarray_indexing import wrappers

# A step is one of these, `np.asarray` or some other function, with its keywords in a `partial`.
MASK = coders._apply_mask  # encoded_fill_values, decoded_fill_value, dtype
SCALE = coders._scale_offset_decoding  # scale_factor, add_offset, dtype
DATES = decode_cf_datetime  # use_cftime, among others


def decoding_steps(data: Any) -> list[tuple[Callable[..., Any], np.dtype]] | None:
    """Each step from the innermost array to `data`, and its dtype. None unless all element-wise."""
    *outer, raw = wrappers(data)
    if raw.shape != data.shape:
        return None
    steps = []
    for wrapper in reversed(outer):
        if isinstance(wrapper, _ElementwiseFunctionArray):
            steps.append((wrapper.func, wrapper.dtype))
        elif isinstance(wrapper, coders.BoolTypeArray):
            steps.append((partial(np.asarray, dtype=bool), wrapper.dtype))
        elif not isinstance(wrapper, LazilyIndexedArray):
            return None
    return steps
