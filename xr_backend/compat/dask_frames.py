"""Recognise a Dask task on the stack. Only the wording and timing of a warning rest on this."""

from __future__ import annotations

from types import FrameType
from typing import Any


def task_function(frame: FrameType) -> Any:
    """The function of the task that this frame runs, or None if it runs none.

    This can go when Dask's local schedulers say which task a thread is running, as its workers do.
    https://github.com/dask/dask/blob/main/dask/_task_spec.py
    """
    place = frame.f_globals.get("__name__"), frame.f_code.co_qualname
    return frame.f_locals["self"].func if place == ("dask._task_spec", "Task.__call__") else None
