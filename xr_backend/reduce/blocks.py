"""A fold of values that are in memory, by the fastest means that there is where they live."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from xr_backend.kernels import native
from xr_backend.memory.cuda import is_on_device
from xr_backend.read.host.kernel import rule_of
from xr_backend.read.transform import Transform
from xr_backend.reduce.fold import Job
from xr_backend.reduce.plain import add_plainly


def add(job: Job, *, compiled: bool) -> None:
    """Without `compiled`, NumPy does what is on the host."""
    if not job.values.size:
        return
    if is_on_device(job.values):
        from xr_backend.reduce.device import add_on_device

        return add_on_device(job.with_terms())
    rule = _rule(job.transform, job.values.dtype) if compiled and native.is_built() else None
    if rule is None:
        return add_plainly(job)
    fold, totals, values, _, weights, terms = job.with_terms()
    assert terms is not None
    table = terms.table - [[terms.first_patch], [0], [0], [0]] if terms.first_patch else terms.table
    native.fold(fold, rule, values, weights, totals, table, terms.cells)


@lru_cache(maxsize=64)
def _rule(transform: Transform, stored: np.dtype) -> native.Rule | None:
    return rule_of(transform.widening, stored, transform.widening.dtype)
