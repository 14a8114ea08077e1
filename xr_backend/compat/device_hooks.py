"""Places where xarray, flox, Dask and CuPy go past an array's own class.

Each hook acts only on arrays of the class that it is given, and does nothing if the name that it
needs has gone. A test in tests/gpu then fails.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xr_backend.compat.wrapping import wrap


def hide_from_xarray(kind: type) -> None:
    """Make xarray call NumPy's functions, which dispatch, on this subclass of CuPy's array.

    It would call CuPy's, which refuse host operands. `__array_namespace__` is the public way, but
    xarray refuses pointwise selection on arrays that have it. This can go when it no longer does.
    https://github.com/pydata/xarray/blob/main/xarray/compat/array_api_compat.py
    """
    (base,) = kind.__bases__

    class Others(type):
        def __instancecheck__(cls, array: Any) -> bool:
            return isinstance(array, base) and not isinstance(array, kind)

    with suppress(ImportError):
        from xarray.namedarray.pycompat import _get_cached_duck_array_module

        _get_cached_duck_array_module("cupy").type = (Others("ndarray", (), {}),)


def load_for_xarray(kind: type) -> None:
    """Make xarray join, mask and broadcast an unread variable as the block that it would give.

    It would call `np.asarray` on it. A lazy array whose blocks are of this class says so by
    `reads_to_device`. This can go when these functions call `get_duck_array`.
    https://github.com/pydata/xarray/blob/main/xarray/core/duck_array_ops.py
    """

    def diverted(own: Callable[..., Any], data: Any, *args: Any, **options: Any) -> Any:
        inner = data
        while hasattr(inner, "get_duck_array") and hasattr(inner, "array"):
            inner = inner.array
        if getattr(inner, "reads_to_device", inner is not data and isinstance(inner, kind)):
            data = data.get_duck_array()
        return own(data, *args, **options)

    for name in ("asarray", "broadcast_to"):
        wrap("xarray.core.duck_array_ops", name, diverted)


def let_xarray_use_flox(kind: type) -> None:
    """Make xarray group such arrays with flox, as it does NumPy's and Dask's.

    Its own way gives another order of dimensions, and treats empty groups differently. This can go
    when it asks flox which arrays it takes.
    https://github.com/pydata/xarray/blob/main/xarray/core/utils.py
    """

    def diverted(own: Callable[..., Any], obj: Any) -> Any:
        dataset = obj._to_temp_dataset() if hasattr(obj, "_to_temp_dataset") else obj
        ours = [name for name, each in dataset.variables.items() if isinstance(each._data, kind)]
        return own(dataset.drop_vars(ours) if ours else obj)

    for module in ("xarray.core._aggregations", "xarray.core.groupby"):
        wrap(module, "contains_only_chunked_or_numpy", diverted)


def divert_flox(kind: type, aggregate: Callable[..., Any]) -> None:
    """Have flox reduce the groups of such arrays by `aggregate(own, labels, array, **options)`.

    Unless labels are sorted, flox picks an engine that works on the host. This can go when it
    picks by the array's type. https://github.com/xarray-contrib/flox/blob/main/flox/aggregations.py
    """

    def diverted(own: Callable[..., Any], labels: Any, array: Any, **options: Any) -> Any:
        if isinstance(array, kind):
            return aggregate(own, labels, array, **options)
        return own(labels, array, **options)

    for module in ("flox.core", "flox.scan", "flox.aggregations"):
        wrap(module, "generic_aggregate", diverted, positional=2)


def divert_dask_quantiles(kind: type, nanquantile: Callable[..., Any]) -> None:
    """Have Dask call `nanquantile` on such blocks.

    Its own indexes with a tuple of every element, each of which would be an array on the device.
    This can go when it stops. https://github.com/dask/dask/blob/main/dask/array/reductions.py
    """

    def diverted(own: Callable[..., Any], block: Any, *args: Any, **options: Any) -> Any:
        return (nanquantile if isinstance(block, kind) else own)(block, *args, **options)

    wrap("dask.array.reductions", "_custom_nanquantile", diverted)


def let_cupy_stack(kind: type) -> None:
    """Make `cupy.array([a, b])` work on this subclass of CuPy's array.

    CuPy asserts that a list holds its own class. This can go when `_array_from_nested_sequence`
    takes subclasses. https://github.com/cupy/cupy/blob/main/cupy/_core/core.pyx
    """
    (base,) = kind.__bases__

    def unwrap(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [*map(unwrap, item)]
        return item.view(type=base) if issubclass(type(item), kind) else item

    def diverted(own: Callable[..., Any], obj: Any, *args: Any, **options: Any) -> Any:
        first = obj
        while isinstance(first, list | tuple) and first:
            first = first[0]
        stacks = first is not obj and isinstance(first, base)
        return own(unwrap(obj) if stacks else obj, *args, **options)

    wrap("cupy._core", "array", diverted)
