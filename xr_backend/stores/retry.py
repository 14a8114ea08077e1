"""How many requests are in flight, and when one that failed is made again."""

from __future__ import annotations

import functools
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from xr_backend.errors import StoreError
from xr_backend.runtime import tally
from xr_backend.runtime.forks import in_child
from xr_backend.runtime.options import Remote
from xr_backend.runtime.pool import check_interrupt
from xr_backend.stores.base import Absent, Forbidden

T = TypeVar("T")

FIRST_PAUSE, LONGEST_PAUSE = 0.05, 10.0
_jitter = random.SystemRandom()  # leaves the user's seeded generator alone


class Transient(Exception):
    """A failure that may pass. `wait` is the pause that the server asked for, in seconds."""

    def __init__(self, problem: str, *, wait: float = 0.0, retries: int | None = None) -> None:
        self.problem, self.wait, self.retries = problem, wait, retries


def may_pass(status: int) -> bool:
    return status in (408, 429) or (500 <= status < 600 and status not in (501, 505))


def retrying(attempt: Callable[[], T], settings: Remote) -> T:
    """The result of the first attempt that raises no `Transient`. Each counts as a request."""
    begun, failures = time.monotonic(), 0
    while True:
        try:
            with _slots(settings.concurrency):
                tally.add(requests=1)
                return attempt()
        except Transient as error:
            problem, wait, retries = error.problem, error.wait, error.retries
        failures += 1
        pause = min(FIRST_PAUSE * 2 ** min(failures - 1, 20), LONGEST_PAUSE)
        pause = max(pause * _jitter.uniform(0.5, 1), min(wait, settings.deadline / 3))
        spent = time.monotonic() - begun
        if failures > min(settings.retries, retries or settings.retries) or (
            spent + pause > settings.deadline
        ):
            raise StoreError(
                f"{problem.rstrip('.')}. Gave up after {failures} attempt{'s' * (failures > 1)} "
                f"in {spent:.1f} s. Check the address and the service, or allow more with the "
                "settings xr_backend.remote.retries, .timeout and .deadline."
            )
        _sleep(pause)


def forbidden(problem: str, settings: Remote) -> Exception:
    """What it means that a service refused to show an object."""
    if settings.forbidden_is_missing:
        return Absent()
    return Forbidden(
        f"{problem.rstrip('.')}. Check your credentials. If the service answers like this for "
        "keys that do not exist, use "
        "dask.config.set({'xr_backend.remote.forbidden_is_missing': True})."
    )


def _sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        check_interrupt()
        time.sleep(min(left, 0.1))


@functools.cache
def _slots(count: int) -> threading.Semaphore:
    return threading.Semaphore(max(1, count))


in_child(_slots.cache_clear)
