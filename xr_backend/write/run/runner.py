"""Carrying out a plan's jobs, now or when a `Delayed` is computed."""

from __future__ import annotations

import atexit
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import zip_longest
from typing import Any

import numpy as np
from dask.delayed import Delayed

from xr_backend.runtime import threads
from xr_backend.runtime.location import Location
from xr_backend.write.commit import sessions
from xr_backend.write.commit.area import Area
from xr_backend.write.commit.change import Change
from xr_backend.write.commit.premises import Premises
from xr_backend.write.commit.routes import Direct
from xr_backend.write.commit.transaction import Write
from xr_backend.write.plan.jobs import Job
from xr_backend.write.plan.planner import WritePlan
from xr_backend.write.run import graph, temporary
from xr_backend.write.run.passes import Pass, Passage
from xr_backend.write.run.schedulers import Scheduler
from xr_backend.write.run.spool import Spool
from xr_backend.write.shards.writer import Writer, on_host

_SMALL_BYTES = 2**20

Bar = Callable[[], AbstractContextManager[Callable[[int, int], None]]]
"""Shows progress while it is entered. It gives what takes the work done and the total."""


@dataclass
class Runner:
    """Making one checks the jobs, and changes nothing."""

    plan: WritePlan
    storage_options: Any
    bar: Bar

    def __post_init__(self) -> None:
        store, request = self.change.store, self.plan.request
        self._scheduler = Scheduler(request.scheduling)
        given = self.change.options.write.temp_store
        slow = store.at_once(self.change.options) > 1
        remote = "://" in str(given) if given else slow and not self._scheduler.is_local
        self._now: list[Passage] = []
        self._later: list[Passage] = []
        for job in self.plan.jobs:
            if job.is_lazy:
                with Location(variable=job.writer.array.path):
                    passage = Passage.of(job, remote_temp=remote)
                (self._later if job.is_chunked and not request.compute else self._now).append(
                    passage
                )
        if self._now and not self._scheduler.is_local:
            sessions.check_cluster(store)

    @property
    def change(self) -> Change:
        return self.plan.change

    def carry_out(self, write: Write) -> list:
        def put(job: Job) -> None:
            write.put(job.writer, job.selection, np.asarray(on_host(job.variable.data)))

        loaded = [job for job in self.plan.jobs if not job.is_lazy]
        store, options = self.change.store, self.change.options
        small = [job for job in loaded if job.variable.nbytes <= _SMALL_BYTES]
        threads.fetch_each(put, small, store.at_once(options, putting=True))
        large = [job for job in loaded if job.variable.nbytes > _SMALL_BYTES]
        threads.fetch_each(put, large, store.at_once(options))
        for passage in self._later:
            write.leave_empty(passage.job.writer)
        if not self._now:
            return []
        with ExitStack() as stack:

            @cache
            def temp() -> Area:
                stack.callback(temporary.remove, area := self._temporary(write.area))
                area.open()
                return area

            chains = [
                p.passes(partial(write.route, selection=p.job.selection), temp) for p in self._now
            ]
            show = stack.enter_context(self.bar()) if self._shows_progress(chains) else None
            return self._run(chains, show)

    def postponed(self, premises: Premises) -> Delayed:
        """Its tasks write straight to the store, since nothing would be there to take them back."""

        @cache
        def temp() -> Area:
            area = replace(self._temporary(None), always_open=True)
            atexit.register(temporary.remove, area)  # in case a task fails
            return area

        ends = []
        for passage in self._later:
            route = partial(_direct, premises=premises.only(passage.job.writer.array.path))
            first, *rest = passage.passes(route, temp)
            array = graph.as_array(first)
            for step in rest:
                array = graph.as_array(step, graph.after(_nothing, [array]))
            ends.append(array)
        spools = any(len(passage.grids) > 1 for passage in self._later)
        return graph.after(partial(_finish, temp()) if spools else _nothing, ends)

    def _run(self, chains: list[list[Pass]], show: Callable[[int, int], None] | None) -> list:
        """Those that may share Dask tasks run together. Others use the temporary store in turn."""
        alone = [chain for chain in chains if len(chain) > 1 and chain[0].input.readable]
        together = [chain for chain in chains if len(chain) == 1 or not chain[0].input.readable]
        results: list[Any] = []
        total = sum(step.tasks for chain in chains for step in chain)

        def tick(done: int) -> None:
            if show is not None:
                show(len(results) + done, total)

        for batch in (together, *([chain] for chain in alone)):
            for level in zip_longest(*batch):
                steps = [step for step in level if step is not None]
                most = min((step.at_once for step in steps if step.budget), default=None)
                arrays = list(map(graph.as_array, steps))
                results += self._scheduler.run(arrays, most, tick if show else None)
                tick(0)
                for step in steps:
                    if isinstance(step.input.readable, Spool):
                        step.input.readable.remove()
        return results

    def _shows_progress(self, chains: list[list[Pass]]) -> bool:
        wanted = self.plan.request.progress
        return any(len(chain) > 1 for chain in chains) if wanted is None else wanted

    def _temporary(self, own: Area | None) -> Area:
        change, local = self.change, self._scheduler.is_local
        return temporary.temporary_area(
            change.store, own, change.options, self.storage_options, local=local
        )


def _direct(writer: Writer, premises: Premises) -> Direct:
    return Direct(replace(writer, shown=writer.array.meta.shape), premises)


def _nothing(*_: Any) -> None:
    pass


def _finish(area: Area, *_: Any) -> None:
    temporary.remove(area)
