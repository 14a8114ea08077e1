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

_IN_FLIGHT = 2  # turns that the host may be ahead of the device

# CuPy pools memory by stream, so reads that share streams share their scratch memory too.
_idle_streams: defaultdict[int, deque[Any]] = defaultdict(deque)


class Turn:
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


class Lane:
    """As a context: its work follows what the current stream holds, and is done when it ends.

    Allocate results before entering. Their memory may have been another block's, which kernels on
    the current stream are still reading.
    """

    def __enter__(self) -> Lane:
        self._cuda = cuda = load_cupy().cuda
        self._device = cuda.Device().id
        try:
            self._stream = _idle_streams[self._device].pop()
        except IndexError:
            self._stream = cuda.Stream(non_blocking=True)
        self._stream.wait_event(cuda.get_current_stream().record())
        self._lock = threading.Lock()
        self._turns: deque[Turn] = deque()
        self._open = True
        return self

    @contextmanager
    def turn(self) -> Iterator[Turn]:
        """Make the lane's device and stream current, in any thread, for one thread at a time."""
        with self._lock, self._cuda.Device(self._device), self._stream:
            if not self._open:
                raise RuntimeError("The read was interrupted.")
            self._turns.append(turn := Turn())
            try:
                yield turn
            finally:
                turn.done = self._stream.record(self._cuda.Event(block=True, disable_timing=True))
            while len(self._turns) > _IN_FLIGHT:
                self._turns[0].finish()
                self._turns.popleft()

    def __exit__(self, kind: object, *_: object) -> None:
        with self._lock:
            self._open = False
            self._stream.synchronize()
        _idle_streams[self._device].append(self._stream)
        turns, self._turns = self._turns, deque()
        if kind is None:
            for check in (check for turn in turns for check in turn.checks):
                check()
