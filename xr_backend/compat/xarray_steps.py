"""Places where xarray and flox call Dask's functions by name, and so go past an array's class.

Each hook acts only on arrays of the class that it is given. Without it, values are the same, and
a selection stops at that step or there are more tasks. A test in tests/graph then fails.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

from xarray import Variable, get_options

from xr_backend.compat.wrapping import wrap


def before_computing(kind: type, prepare: Callable[[Any], Any]) -> None:
    """Have `load` and `compute` compute `prepare(array)`, which has the same values.

    This can go when Dask lets a collection choose its keys for a computation.
    https://github.com/pydata/xarray/blob/main/xarray/namedarray/daskmanager.py
    """

    def diverted(own: Callable[..., Any], manager: Any, *data: Any, **options: Any) -> Any:
        ready = (prepare(each) if isinstance(each, kind) else each for each in data)
        return own(manager, *ready, **options)

    wrap("xarray.namedarray.daskmanager", "DaskManager.compute", diverted)


def divert_windows(kind: type, sliding: Callable[..., Any], moving: Callable[..., Any]) -> None:
    """Have `rolling` call `sliding(own, array, ...)`, or with bottleneck
    `moving(call, array, axis, window)`, where `call(array, axis)` is its own.

    This can go when it calls NumPy's `sliding_window_view`, which dispatches.
    https://github.com/pydata/xarray/blob/main/xarray/core/duck_array_ops.py
    https://github.com/pydata/xarray/blob/main/xarray/compat/dask_array_ops.py
    """

    def by_views(own: Callable[..., Any], array: Any, *args: Any, **options: Any) -> Any:
        if isinstance(array, kind):
            return sliding(own, array, *args, **options)
        return own(array, *args, **options)

    def by_bottleneck(
        own: Callable[..., Any], function: Any, a: Any, *args: Any, **more: Any
    ) -> Any:
        if args or not isinstance(a.data, kind) or not {"axis", "window"} <= more.keys():
            return own(function, a, *args, **more)

        def call(array: Any, axis: int) -> Any:
            return own(function, Variable(range(array.ndim), array), **more | {"axis": axis})

        return moving(call, a.data, more["axis"], more["window"])

    wrap("xarray.core.duck_array_ops", "sliding_window_view", by_views)
    wrap("xarray.compat.dask_array_ops", "dask_rolling_wrapper", by_bottleneck, positional=2)


def dispatch_products(kind: type) -> None:
    """Have opt_einsum call NumPy's functions, which dispatch, for xarray's `dot` and `weighted`.

    It remembers a library for each class of array, and to its cache this class is Dask's own. So
    whichever of the two it met first would decide. This can go when the classes compare unequal.
    https://github.com/dgasmith/opt_einsum/blob/main/opt_einsum/contract.py
    """

    def diverted(own: Callable[..., Any], *given: Any, **options: Any) -> Any:
        ours = any(isinstance(each, kind) for each in given)
        if ours and get_options()["use_opt_einsum"] and find_spec("opt_einsum"):
            options.setdefault("backend", "numpy")
        return own(*given, **options)

    wrap("xarray.core.duck_array_ops", "einsum", diverted)


def divert_groups(kind: type, grouped: Callable[..., Any]) -> None:
    """Have flox call `grouped(own, array, *labels, **options)` for its `groupby_reduce`.

    flox is slow to import, so it is hooked when xarray first uses it. This can go when it
    dispatches on the array. https://github.com/xarray-contrib/flox/blob/main/flox/xarray.py
    """

    def diverted(own: Callable[..., Any], array: Any, *by: Any, **options: Any) -> Any:
        if isinstance(array, kind):
            return grouped(own, array, *by, **options)
        return own(array, *by, **options)

    hook = cache(lambda: wrap("flox.xarray", "groupby_reduce", diverted))

    def hooking(own: Callable[..., Any], *args: Any, **options: Any) -> Any:
        hook()
        return own(*args, **options)

    wrap("xarray.core.groupby", "GroupBy._flox_reduce", hooking)
