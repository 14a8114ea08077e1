"""The few streams that all reads to a device share, and one read's work on them."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from xr_backend.memory import pinned
from xr_backend.memory.cuda import load_cupy

_BYTES_A_LANE = 4 * 2**30  # of the device's memory, of which a lane's scratch is a small part
_FEWEST, _MOST = 2, 8  # CUDA has eight queues to a device, so more streams would share them


@dataclass(eq=False)
class _Lane:
    """CuPy pools memory by stream, so one batch after another has the same scratch memory."""

    stream: Any
    lock: threading.Lock = field(default_factory=threading.Lock)
    last: Any = None  # the event after its work


class _Lanes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_device: dict[int, deque[_Lane]] = {}  # the last used first

    def pick(self) -> _Lane:
        """Of the current device: the idle one that was used last, or else the longest unused."""
        cuda = load_cupy().cuda
        with self._lock:
            if (lanes := self._by_device.get(device := cuda.Device().id)) is None:
                count = min(max(cuda.Device().mem_info[1] // _BYTES_A_LANE, _FEWEST), _MOST)
                lanes = deque(_Lane(cuda.Stream(non_blocking=True)) for _ in range(count))
                self._by_device[device] = lanes
            idle = (x for x in lanes if not x.lock.locked() and (x.last is None or x.last.done))
            lanes.remove(lane := next(idle, lanes[-1]))
            lanes.appendleft(lane)
        return lane


_LANES = _Lanes()


@dataclass
class Submission:
    """One batch's work."""

    before: Any  # the event after the read's earlier batches
    checks: list[Callable[[], None]] = field(default_factory=list)  # called once it is done
    done: Any = None

    def follow(self) -> None:
        """What is queued from here on comes after the read's earlier batches."""
        load_cupy().cuda.get_current_stream().wait_event(self.before)

    def check(self) -> None:
        for check in self.checks:
            check()


class ReadStream:
    """As a context: its work follows what the current stream holds, and is done when it ends.

    Allocate results before entering. Their memory may have been another block's, which kernels on
    the current stream are still reading.
    """

    def __enter__(self) -> ReadStream:
        self._cuda = load_cupy().cuda
        self._device = self._cuda.Device().id
        self._start = self._last = pinned.mark()
        self._lock = threading.Lock()
        self._unchecked: deque[Submission] = deque()
        self._open = True
        return self

    @contextmanager
    def submit(self) -> Iterator[Submission]:
        """Make a lane's stream and its device current, in any thread, for one thread at a time."""
        with self._lock, self._cuda.Device(self._device):
            if not self._open:
                raise RuntimeError("The read was interrupted.")
            lane, submission = _LANES.pick(), Submission(self._last)
            with lane.lock, lane.stream:
                lane.stream.wait_event(self._start)
                try:
                    yield submission
                finally:
                    submission.follow()
                    self._last = lane.last = submission.done = pinned.mark()
            self._unchecked.append(submission)
            while self._unchecked and self._unchecked[0].done.done:
                self._unchecked.popleft().check()

    def __exit__(self, kind: object, *_: object) -> None:
        with self._lock:
            self._open = False
            # Ctrl-C may have come between some work and its event.
            (self._last if kind is None else self._cuda.Device(self._device)).synchronize()
        pinned.POOL.collect()
        unchecked, self._unchecked = self._unchecked, deque()
        for submission in unchecked if kind is None else ():
            submission.check()
