"""Tell the user, once, when an analysis leaves the GPU."""

from __future__ import annotations

import sys
import threading
import traceback
import warnings
from itertools import dropwhile, takewhile
from typing import Any, NamedTuple

from xr_backend.compat.dask_frames import task_function

# Where xarray and Dask need host values because the user asked to see, store or compare them.
_ASKING_MODULES = ("xarray.backends", "xarray.core.formatting", "xarray.plot", "xarray.testing")
_ASKING_FUNCTIONS = ("values", "to_", "as_numpy", "item", "__array__", "__float__", "__int__")
_STORING = "dask.array.core.load_store_chunk"

_said: set[str] = set()
_lock = threading.Lock()


class _Caller(NamedTuple):
    module: str
    function: str

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    def __str__(self) -> str:
        """Much as its users spell it: `scipy.interpolate.interp1d`."""
        package, *modules = self.module.split(".")
        public = takewhile(lambda name: not name.startswith("_"), modules)
        function = self.function.removesuffix(".__init__").removesuffix(".__call__")
        return ".".join([package, *public, function])


def ran_on_host(name: str, reason: str) -> None:
    """Warn that the function of this name was given host copies of its blocks."""
    _warn_once(name, f"ran on the host, since {reason}")


def was_converted() -> None:
    """Warn that a block became a NumPy array, if that was a step of a computation."""
    callers, in_task = _callers()
    if not callers or any(c.module.startswith(_ASKING_MODULES) for c in callers):
        return
    name = str([*takewhile(lambda c: c.package == callers[0].package, callers)][-1])
    if in_task:
        if _STORING in map(str, callers):
            return
    else:
        from_xarray = dropwhile(lambda c: c.package != "xarray", callers)
        entry = [*takewhile(lambda c: c.package == "xarray", from_xarray)][-1:]
        if not entry or entry[0].function.rpartition(".")[2].startswith(_ASKING_FUNCTIONS):
            return
    _warn_once(name, "takes NumPy arrays, so it ran on the host")


def _callers() -> tuple[list[_Caller], bool]:
    """Those outside this package, from the inmost up to a Dask task, and whether there is one."""
    callers = []
    for frame, _ in traceback.walk_stack(None):
        if (function := task_function(frame)) is not None:
            return callers or [_named(function)], True
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(__package__):
            callers.append(_Caller(module, frame.f_code.co_qualname))
    return callers, False


def _named(function: Any) -> _Caller:
    """A compiled function, which has no frame of its own."""
    function = getattr(function, "func", function)
    named = function if hasattr(function, "__qualname__") else type(function)
    return _Caller(getattr(named, "__module__", None) or "builtins", named.__qualname__)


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
