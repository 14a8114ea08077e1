"""A `Transform`, carried out by NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.read.transform import Transform
from xr_backend.runtime.scratch import Scratch

_VALUES, _MASK = Scratch(), Scratch()


def unpack(raw: NDArray[Any], transform: Transform) -> NDArray[Any]:
    """The values before the steps, still in the work type, in memory that this thread reuses."""
    if transform.work is None:
        return raw
    raw = raw.view(transform.packed.newbyteorder(raw.dtype.byteorder))
    values = _VALUES.array(raw.shape, transform.work)
    np.copyto(values, raw, casting="unsafe")
    if transform.packed_missing is None:
        mask = _matches(values, transform.missing)
    else:
        mask = _matches(raw, transform.packed_missing)  # which is faster
    if transform.scale is not None:
        values *= transform.scale
    if transform.offset is not None:
        values += transform.offset
    if mask is not None and mask.any():
        np.copyto(values, np.nan, where=mask)
    return values


def finish(
    values: NDArray[Any], transform: Transform, holes: NDArray[np.bool_] | None, blank: Any
) -> NDArray[Any]:
    """Run the steps on unpacked values, and put `blank` in the holes. With none, in place."""
    if holes is None:
        for step in transform.steps:
            values = np.asarray(step(values))
        return values
    if not transform.steps:
        values[holes] = blank
        return values
    result = np.full(values.shape, blank, transform.dtype)
    if (present := values[~holes]).size:  # a step may refuse the fill value, as for a date
        present = finish(present, transform, None, None)
        result = result.astype(present.dtype, copy=False)
        result[~holes] = present
    return result


def _matches(values: NDArray[Any], wanted: tuple[float, ...]) -> NDArray[np.bool_] | None:
    if not wanted:
        return None
    mask = _MASK.array(values.shape, bool)
    np.equal(values, wanted[0], out=mask)
    for other in wanted[1:]:
        mask |= values == other
    return mask
