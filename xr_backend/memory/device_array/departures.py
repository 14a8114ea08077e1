"""Tell the user, once, when an analysis leaves the GPU."""

from __future__ import annotations

import sys
import threading
import traceback
import warnings
from itertools import accumulate, dropwhile, takewhile
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from xr_backend.compat.dask_frames import task_function

# Where xarray and Dask need host values because the user asked to see, store or compare them.
_ASKING_MODULES = ("xarray.backends", "xarray.core.formatting", "xarray.plot", "xarray.testing")
_ASKING_FUNCTIONS = ("values", "to_", "as_numpy", "item", "__float__", "__int__", "__complex__")
_GO_BETWEENS = ("dask", "numpy", "toolz", "xarray")
_STORING = ("dask.array.core", "load_store_chunk")

_said: set[str] = set()
_lock = threading.Lock()


class _Caller(NamedTuple):
    module: str
    function: str

    @classmethod
    def of(cls, function: Any) -> _Caller:
        function = getattr(function, "func", function)
        named = function if hasattr(function, "__qualname__") else type(function)
        return cls(getattr(named, "__module__", None) or "builtins", named.__qualname__)

    @classmethod
    def at(cls, frame: FrameType) -> _Caller:
        """The function that runs there, or if that is a wrapper, the one that it wraps."""
        caller = cls(frame.f_globals.get("__name__", ""), frame.f_code.co_qualname)
        if caller.package == "numpy" and caller.function == "vectorize.__call__":
            name = cls.of(frame.f_locals["self"].pyfunc).function.rpartition(".")[2]
            return cls("numpy", f"vectorize({name})")
        enclosed = (frame.f_locals.get(name) for name in frame.f_code.co_freevars)
        wrapped = (cls.of(each) for each in enclosed if isinstance(each, FunctionType))
        return next((c for c in wrapped if c.is_public and c.package == caller.package), caller)

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_public(self) -> bool:
        return not self.function.startswith("_") and "<locals>" not in self.function

    def __str__(self) -> str:
        """As its users spell it: `scipy.interpolate.interp1d`."""
        parents = accumulate(self.module.split("."), "{}.{}".format)
        top = self.function.partition(".")[0]
        offering = (name for name in parents if hasattr(sys.modules.get(name), top))
        function = self.function.removesuffix(".__init__").removesuffix(".__call__")
        return f"{next(offering, self.module)}.{function}"


def ran_on_host(name: str, reason: str) -> None:
    """Warn that the function of this name was given host copies of its blocks."""
    _warn_once(name, f"ran on the host ({reason})")


def was_converted(block: Any) -> None:
    """Warn that a block became a NumPy array, if that was a step of a computation."""
    if block.size <= 1:
        return
    callers, task = _callers()
    if _STORING in callers or any(c.module.startswith(_ASKING_MODULES) for c in callers):
        return
    conversions = [n for n, caller in enumerate(callers) if caller.function.endswith(".__array__")]
    callers = callers[max(conversions, default=-1) + 1 :]
    if task is None:
        entry = _entry([*dropwhile(lambda caller: caller.package != "xarray", callers)])
        asked = entry is None or entry.function.rpartition(".")[2].startswith(_ASKING_FUNCTIONS)
        is_index = block.ndim == 1 and block.dtype.kind != "f"  # a mask or a count, for labels
        if asked or (is_index and callers[0].package in ("dask", "pandas", "xarray")):
            return
    else:
        entry = next((c for c in reversed(callers) if c.package not in _GO_BETWEENS), None)
    taker = _entry(callers) or _Caller.of(task)
    alone = entry is None or entry.package == taker.package
    name = str(taker) if alone else f"{taker}, called for {entry},"
    _warn_once(name, "takes NumPy arrays, so it ran on the host")


def _callers() -> tuple[list[_Caller], Any]:
    """Those that are not ours, from the inmost up to a Dask task, and that task's function."""
    callers: list[_Caller] = []
    for frame, _ in traceback.walk_stack(None):
        if (function := task_function(frame)) is not None:
            return callers, function
        if (caller := _Caller.at(frame)).package != "xr_backend":
            callers.append(caller)
    return callers, None


def _entry(callers: list[_Caller]) -> _Caller | None:
    """The function by which the first caller's package was entered."""
    within = [*takewhile(lambda caller: caller.package == callers[0].package, callers)]
    return next(reversed([caller for caller in within if caller.is_public] or within), None)


def _warn_once(name: str, what: str) -> None:
    # That of distributed also passes a worker's warning on to its clients.
    warn = getattr(sys.modules.get("distributed"), "warn", warnings.warn)
    with _lock:
        if name not in _said:
            warn(
                f"{name} {what}. Its results are right, but each block that it gets is copied from "
                "the GPU, which is slow. Select or reduce before this step, or call "
                "xr_backend.to_host before it if the rest may run on the host too.",
                RuntimeWarning,
                stacklevel=1,
            )
            _said.add(name)
