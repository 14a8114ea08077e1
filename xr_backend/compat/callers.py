"""Whose call is turning a block into a NumPy array. Only a warning rests on this.

It reads the stack, and knows xarray's and Dask's modules by name. This can go when they tell an
array whether its values were asked for, as by `.values`, or are converted along the way.
https://github.com/pydata/xarray/blob/main/xarray/namedarray/pycompat.py
"""

from __future__ import annotations

import sys
import traceback
from itertools import accumulate, dropwhile, takewhile
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from xr_backend.compat.dask_frames import task_function

# Where xarray and Dask need host values because the user asked to see, store or compare them.
_ASKING_MODULES = ("xarray.backends", "xarray.core.formatting", "xarray.plot", "xarray.testing")
_ASKING_FUNCTIONS = ("values", "to_", "as_numpy", "item", "__float__", "__int__", "__complex__")
_GO_BETWEENS = ("dask", "numpy", "toolz", "xarray")
_STORING = ("dask.array.core", "load_store_chunk")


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


def unasked_converter(is_index: bool) -> str | None:
    """The name of the function that takes the block, or None if the user wanted host values.

    `is_index` says that the block could serve to select labels, which are on the host.
    """
    callers, task = _callers()
    if _STORING in callers or any(c.module.startswith(_ASKING_MODULES) for c in callers):
        return None
    conversions = [n for n, caller in enumerate(callers) if caller.function.endswith(".__array__")]
    callers = callers[max(conversions, default=-1) + 1 :]
    if task is None:
        entry = _entry([*dropwhile(lambda caller: caller.package != "xarray", callers)])
        asked = entry is None or entry.function.rpartition(".")[2].startswith(_ASKING_FUNCTIONS)
        if asked or (is_index and callers[0].package in ("dask", "pandas", "xarray")):
            return None
    else:
        entry = next((c for c in reversed(callers) if c.package not in _GO_BETWEENS), None)
    taker = _entry(callers) or _Caller.of(task)
    alone = entry is None or entry.package == taker.package
    return str(taker) if alone else f"{taker}, called for {entry},"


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
