"""Checking a group or array: first its metadata, then the chunks of each array."""

from __future__ import annotations

import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from xarray import Variable

from xr_backend.catalog.stored import StoredArray
from xr_backend.check.chunks import ShardCheck, check_grid, has_checksums, regions
from xr_backend.check.findings import Finding, Report, Unsupported, in_order
from xr_backend.check.metadata import MetadataCheck
from xr_backend.compat.xarray_conventions import decode_cf_variable
from xr_backend.engine.raw import raw_variable
from xr_backend.indexing.grid import Axis
from xr_backend.runtime import threads
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store

Progress = Callable[[int, int], None]
"""Takes the number of checks that are done, and their total."""


def check_store(
    store: Store, path: str, options: Options, zarr_format: int | None, show: Progress
) -> Report:
    metadata = MetadataCheck(store, options)
    metadata.run(path, zarr_format)
    arrays = metadata.arrays
    faults, missing = _check_chunks(arrays, show) if arrays else ([], [])
    faults = metadata.faults + faults
    holed = {finding.variable for finding in missing}
    plausible = (_plausible_hole(array) for array in arrays if array.path in holed)
    return Report(
        arrays=len(arrays),
        objects=_objects(arrays),
        damaged=in_order(each for each in faults if not isinstance(each, Unsupported)),
        unsupported=in_order(each for each in faults if isinstance(each, Unsupported)),
        missing=in_order(missing),
        warnings=(*metadata.warnings, *filter(None, plausible)),
        without_checksums=tuple(array.path for array in arrays if not has_checksums(array.meta)),
    )


def _objects(arrays: Sequence[StoredArray]) -> int:
    return sum(math.prod(array.meta.grid_shape) for array in arrays)


def _check_chunks(
    arrays: Sequence[StoredArray], show: Progress
) -> tuple[list[Finding], list[Finding]]:
    faults: list[Finding] = []
    missing: list[Finding] = []
    lock, done = threading.Lock(), 0
    total = sum(math.prod(map(Axis.count, check_grid(a), a.meta.shape)) for a in arrays)

    def run(check: ShardCheck) -> None:
        nonlocal done
        check.run(threads.CORES)
        with lock:
            faults.extend(check.damaged)
            missing.extend(check.missing)
            show(done := done + 1, total)

    checks: Iterator[ShardCheck] = (ShardCheck(a, each) for a in arrays for each in regions(a))
    arrays[0].store.for_each(run, checks, arrays[0].options, threads.CORES, count=total)
    return faults, missing


def _plausible_hole(array: StoredArray) -> str | None:
    """A warning, unless xarray takes the array's absent chunks for missing values."""
    fill = array.meta.fill
    if fill.dtype.kind in "OSUT" and not fill.item():
        return None
    value, units = fill, None
    # Where xarray cannot decode the array, its users see the raw value.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        dims = tuple(map(str, range(len(array.meta.shape))))
        attrs = raw_variable(array, dims, fill_is_mask=None, keep=False).attrs
        hole = decode_cf_variable(array.path, Variable((), fill, attrs))
        if hole.isnull():
            return None
        value, units = hole.values, hole.attrs.get("units")
    shown = f"{value[()]!s:.80} {units or ''!s:.80}".rstrip()
    policy = "nan" if value.dtype.kind in "fcmM" else "raise"
    return (
        f"The absent chunks of {array.path or '/'!r} read as {shown!r}, which can pass for data. "
        f"Unless its writer left them out, open with missing_chunks={policy!r}."
    )
