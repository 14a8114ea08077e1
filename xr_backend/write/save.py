"""Saving datasets: plan and check, carry out, commit."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from dask.delayed import Delayed

from xr_backend.errors import StoreError
from xr_backend.runtime.location import Location
from xr_backend.runtime.options import Options
from xr_backend.stores.resolve import open_store
from xr_backend.write.commit.premises import Premises
from xr_backend.write.commit.turns import transact
from xr_backend.write.plan import labels
from xr_backend.write.plan.groups import Groups
from xr_backend.write.plan.planner import WritePlan
from xr_backend.write.request import WriteRequest
from xr_backend.write.run.runner import Bar, Runner


def save(
    groups: Groups,
    target: Any,
    top: str,
    request: WriteRequest,
    options: Options,
    storage_options: dict[str, Any] | None,
    bar: Bar,
) -> Delayed | None:
    store = open_store(target, options, storage_options, writable=True)

    def plan() -> Runner:
        return Runner(WritePlan.of(groups, store, top, request, options), storage_options, bar)

    with Location(store.name):
        runner = transact(
            store, options, top, plan, Runner.carry_out, only_values=request.only_values
        )
        return None if request.compute else runner.postponed(_as_committed(runner.plan))


def _as_committed(plan: WritePlan) -> Premises:
    """What the postponed tasks rely on: their arrays, and the labels of where they write."""
    premises = Premises(labels=dict(plan.change.premises.labels))
    for path in premises.labels:
        premises.arrays[path] = plan.change.premises.arrays[path].growing()
    for job in plan.jobs:
        array = job.writer.array
        premises.arrays.pop(array.path, None)
        premises.labels.pop(array.path, None)
        premises.rely_on(array, labels.RELIED_ON)
        if array.meta.dims == (array.path.rpartition("/")[2],) and not job.is_chunked:
            with suppress(StoreError):  # the write is made, and must not seem to have failed
                premises.read(array, job.box)
    return premises
