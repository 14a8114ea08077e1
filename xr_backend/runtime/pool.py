"""Threads that share the items of a loop, and stop together."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from contextvars import Context, ContextVar, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_DONE: Any = object()
_enclosing: ContextVar[tuple[_Loop, ...]] = ContextVar("enclosing_loops", default=())
patient: ContextVar[bool] = ContextVar("patient", default=False)
"""Whether an interrupted loop waits for all of its threads, as a write must before it is undone."""


class _Stopped(Exception):
    """A loop around this one has failed or was interrupted, and will raise its own error."""


def check_interrupt() -> None:
    """Raise if the result of this thread's work is no longer wanted."""
    for loop in _enclosing.get():
        if loop.stopped:
            raise _Stopped


class _Loop:
    """Items that any number of threads work through. The first error ends it."""

    def __init__(self, function: Callable[[Any], object], items: Iterable[Any], computes: bool):
        self._job: Any = function, iter(items)  # None once there is nothing to join in
        self._loops, self._computes = (*_enclosing.get(), self), computes or patient.get()
        self._outermost = self._loops[0]
        self._changed: threading.Condition = (
            threading.Condition() if self._outermost is self else self._outermost._changed
        )
        self._taking = threading.Lock()
        self._workers = 0
        self._computing = 0  # workers of this loop and those within it, if it is the outermost
        self.stopped = False
        self._errors: list[BaseException] = []

    def work(self) -> None:
        with self._changed:
            if (job := self._job) is None:
                return
            self._workers += 1
            self._outermost._computing += self._computes
        token = _enclosing.set(self._loops)
        try:
            self._go_through(*job)
        except BaseException as error:
            self._errors.append(error)
            self.stopped = True
        finally:
            _enclosing.reset(token)
            with self._changed:
                self._job = job = None
                self._workers -= 1
                self._outermost._computing -= self._computes
                self._changed.notify_all()

    def _go_through(self, function: Callable[[Any], object], items: Iterator[Any]) -> None:
        while True:
            check_interrupt()
            with self._taking:
                item = next(items, _DONE)
            if item is _DONE:
                return
            function(item)

    def finish(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._job is None and not self._workers)
        if self._errors:
            raise self._errors[0]

    def abandon(self) -> None:
        """Wait for threads that may write to the caller's memory, and for others if `patient`."""
        self.stopped = True
        with self._changed:
            self._job = None
            while self._computing:
                with suppress(KeyboardInterrupt) if patient.get() else nullcontext():
                    self._changed.wait()
        self._errors.clear()  # their tracebacks hold the caller's memory


class Pool:
    """Runs loops on shared threads. Loops may nest, since a pool's thread works on its own loop.

    Unlike an executor's, its threads do not hold up the program's exit while a server stalls.
    """

    def __init__(self, name: str, size: int, *, computes: bool) -> None:
        self._name, self._size, self._computes = name, size, computes
        self._calls: SimpleQueue[tuple[Context, _Loop]] = SimpleQueue()
        self._thread, self._lock = threading.local(), threading.Lock()
        self._started = self._unfinished = 0

    def run(self, function: Callable[[T], object], items: Iterable[T], width: int) -> None:
        """Call `function` on each item, on up to `width` threads. The first error ends the loop."""
        loop = _Loop(function, items, self._computes)
        inside = getattr(self._thread, "inside", False)
        try:
            for _ in range(max(1, width) - inside):
                self._call_in(loop)
            if inside:
                loop.work()
            loop.finish()
        except BaseException:
            loop.abandon()
            raise

    def _call_in(self, loop: _Loop) -> None:
        with self._lock:
            if self._started <= self._unfinished and self._started < self._size:
                name = f"{self._name}_{self._started}"
                threading.Thread(target=self._serve, name=name, daemon=True).start()
                self._started += 1
            self._unfinished += 1
            self._calls.put((copy_context(), loop))

    def _serve(self) -> None:
        self._thread.inside = True
        while True:
            self._answer(*self._calls.get())
            with self._lock:
                self._unfinished -= 1

    @staticmethod
    def _answer(context: Context, loop: _Loop) -> None:
        context.run(loop.work)
