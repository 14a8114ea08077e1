"""Moving xarray's CF decoding into the read.

xarray decides how each variable is decoded, and wraps our raw lazy array in one lazy step for each
decision. We take those steps off again: masking and scaling become a `Transform`'s own arithmetic,
which runs while a chunk is in cache, and any other step runs on the block that was read.
"""

from __future__ import annotations

import numbers
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from xr_backend.compat.xarray_decoding import DATES, MASK, SCALE, decoding_steps
from xr_backend.compat.xarray_indexing import innermost
from xr_backend.engine.lazy import LazyArray
from xr_backend.read.source import Source
from xr_backend.read.transform import Step, Transform


def decoding_source(data: Any) -> Source | None:
    """A source of the values of `data`, which xarray has just decoded. None if a step is not
    element-wise, as when characters are joined into strings."""
    raw = innermost(data)
    if not isinstance(raw, LazyArray) or (found := decoding_steps(data)) is None:
        return None
    steps = [_of_one_type(step, dtype) for step, dtype in found]
    if not steps:
        return raw.source

    dtype, wanted = np.dtype(data.dtype), raw.source.array.options.unpack_dtype
    scaled = any(_keywords(step, SCALE) for step in steps)
    transform = _fuse(raw.dtype, dtype, steps)
    if wanted and scaled and raw.dtype.kind in "iu" and dtype.kind == "f":
        rest = transform.steps and (*transform.steps, partial(np.asarray, dtype=wanted))
        transform = replace(transform, dtype=np.dtype(wanted), steps=rest)
    return replace(raw.source, transform=transform)


def _of_one_type(step: Any, dtype: np.dtype) -> Step:
    """Where some dates need cftime, xarray still gives datetime64 for a block that has none of
    them, and joining the two kinds of block wraps those dates round."""
    if dtype.kind == "O" and _keywords(step, DATES):
        return partial(step, use_cftime=True)
    return step


def _fuse(packed: np.dtype, dtype: np.dtype, steps: list[Step]) -> Transform:
    """A transform that gives the same bits, with as few of the steps left as can be."""
    rest = list(steps)

    def take(function: Any) -> dict[str, Any]:
        keywords = _keywords(rest[0], function) if rest else {}
        del rest[: bool(keywords)]
        return keywords

    signed = np.dtype(take(np.asarray).get("dtype", packed))
    mask, scaling = take(MASK), take(SCALE)
    works = {np.dtype(each["dtype"]) for each in (mask, scaling) if each}
    fills = mask.get("encoded_fill_values", ())
    scale, offset = scaling.get("scale_factor"), scaling.get("add_offset")
    fusable = (
        packed.kind in "iuf"
        and (signed == packed or {signed.kind, packed.kind} == {"i", "u"})
        and works in ({np.dtype("float32")}, {np.dtype("float64")})
        and np.isnan(mask.get("decoded_fill_value", np.nan))
        and all(isinstance(fill, numbers.Real) for fill in fills)
        and all(_is_no_wider(number, *works) for number in (scale, offset))
    )
    if not fusable:
        return Transform(packed, dtype, steps=tuple(steps))
    (work,) = works
    with np.errstate(all="ignore"):
        # A fill value that the working type cannot hold matches nothing.
        missing = sorted({float(cast) for fill in fills if (cast := work.type(fill)) == fill})
    scale, offset = (n.item() if isinstance(n, np.generic) else n for n in (scale, offset))
    return Transform(signed, dtype, work, tuple(missing), scale, offset, tuple(rest))


def _is_no_wider(number: Any, work: np.dtype) -> bool:
    """Whether NumPy computes with it in the working type, as it does with Python's numbers."""
    if isinstance(number, np.integer | np.floating):
        return bool(np.result_type(number, work) == work)
    return type(number) in (int, float, type(None))


def _keywords(step: Step, function: Any) -> dict[str, Any]:
    return step.keywords if isinstance(step, partial) and step.func is function else {}
