"""A copy stream, borrowed for one read, and ordered with the caller's stream."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.memory.cuda import load_cupy
from xr_backend.runtime import tally

_IN_FLIGHT = 2  # submissions that the host may be ahead of the device

# CuPy pools memory by stream, so reads that share streams share their scratch memory too.
_idle_streams: defaultdict[int, deque[Any]] = defaultdict(deque)


class Submission:
    """Work that one thread queues. Its host buffers are kept until the device has done it."""

    def __init__(self) -> None:
        self.buffers: list[NDArray[np.uint8]] = []
        self.checks: list[Callable[[], None]] = []  # called once the device has done it
        self.done: Any = None

    def upload(self, buffer: NDArray[np.uint8], into: Any = None) -> Any:
        """Queue a copy of these bytes to the device, and return where they will be."""
        self.buffers.append(buffer)
        into = load_cupy().empty(len(buffer), np.uint8) if into is None else into
        if len(buffer):
            into.data.copy_from_host_async(buffer.ctypes.data, len(buffer))
            tally.add(uploads=1)
        return into

    def finish(self) -> None:
        self.done.synchronize()
        for check in self.checks:
            check()


class ReadStream:
    """As a context: its work follows what the current stream holds, and is done when it ends.

    Allocate results before entering. Their memory may have been another block's, which kernels on
    the current stream are still reading.
    """

    def __enter__(self) -> ReadStream:
        self._cuda = cuda = load_cupy().cuda
        self._device = cuda.Device().id
        try:
            self._stream = _idle_streams[self._device].pop()
        except IndexError:
            self._stream = cuda.Stream(non_blocking=True)
        self._stream.wait_event(cuda.get_current_stream().record())
        self._lock = threading.Lock()
        self._submissions: deque[Submission] = deque()
        self._open = True
        return self

    @contextmanager
    def submit(self) -> Iterator[Submission]:
        """Make the stream and its device current, in any thread, for one thread at a time."""
        with self._lock, self._cuda.Device(self._device), self._stream:
            if not self._open:
                raise RuntimeError("The read was interrupted.")
            self._submissions.append(submission := Submission())
            try:
                yield submission
            finally:
                submission.done = self._stream.record(
                    self._cuda.Event(block=True, disable_timing=True)
                )
            while len(self._submissions) > _IN_FLIGHT:
                self._submissions[0].finish()
                self._submissions.popleft()

    def __exit__(self, kind: object, *_: object) -> None:
        with self._lock:
            self._open = False
            self._stream.synchronize()
        _idle_streams[self._device].append(self._stream)
        submissions, self._submissions = self._submissions, deque()
        if kind is None:
            for check in (check for submission in submissions for check in submission.checks):
                check()
