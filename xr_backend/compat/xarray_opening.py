"""What xarray does with a dataset once an engine has returned it: index it, then chunk it.

All this can go when xarray passes `chunks`, `create_default_indexes` and `decode_cf` to an engine.
https://github.com/pydata/xarray/blob/main/xarray/backends/api.py
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from types import FrameType
from typing import Any

from xarray import Dataset, Variable

from xr_backend.compat.wrapping import wrap

_API = "xarray.backends.api"
_KNOWN: ContextVar[dict[Any, Any]] = ContextVar("chunks of one open")


def before_indexing(check: Callable[[Variable], None]) -> None:
    """Have xarray call `check` on each coordinate, of any engine, that it is about to load."""

    def diverted(own: Callable[..., Any], dataset: Dataset, *args: Any, **options: Any) -> Any:
        for name, variable in dataset.coords.variables.items():
            if variable.dims == (name,):
                check(variable)
        return own(dataset, *args, **options)

    wrap(_API, "_maybe_create_default_indexes", diverted)


def before_chunking(prepare: Callable[[Variable, Any], Variable]) -> None:
    """Have xarray chunk `prepare(variable, chunks)` for each variable, of any engine, at open."""

    def diverted(own: Callable[..., Any], dataset: Dataset, *args: Any, **options: Any) -> Any:
        _path, _engine, chunks, *_ = args
        given = dataset.variables
        ready: dict[Hashable, Variable] = {name: prepare(given[name], chunks) for name in given}
        if any(ready[name] is not given[name] for name in given):
            dataset = dataset._replace(ready)
        return own(dataset, *args, **options)

    wrap(_API, "_chunk_ds", diverted, positional=4)


def share_chunks(is_ours: Callable[[Any], bool]) -> None:
    """Have xarray work out the blocks once for our variables that are alike, and give them the
    same tuples. It would go through every block of each, which takes minutes for a long archive.

    This can go when it does so by itself.
    https://github.com/pydata/xarray/blob/main/xarray/namedarray/utils.py (`_get_chunk`)
    """

    def opening(own: Callable[..., Any], *args: Any, **options: Any) -> Any:
        token = _KNOWN.set({})
        try:
            return own(*args, **options)
        finally:
            _KNOWN.reset(token)

    def diverted(own: Callable[..., Any], data: Any, chunks: Any, *args: Any, **more: Any) -> Any:
        known = _KNOWN.get(None)
        if known is None or not more.keys() >= {"dims", "preferred_chunks"} or not is_ours(data):
            return own(data, chunks, *args, **more)
        keys = _deciding(data, chunks, more["dims"], more["preferred_chunks"])
        if not all(key in known for key in keys.values()):
            asked = chunks if isinstance(chunks, Mapping) else dict.fromkeys(keys, chunks)
            asked = {**asked, **{dim: -1 for dim, key in keys.items() if key in known}}
            for dim, sizes in own(data, asked, *args, **more).items():
                known.setdefault(keys[dim], sizes)
        return {dim: known[key] for dim, key in keys.items()}

    wrap(_API, "_chunk_ds", opening)
    wrap(_API, "_get_chunk", diverted, positional=2)


def _deciding(data: Any, chunks: Any, dims: Any, preferred: Any) -> dict[Hashable, Hashable]:
    """For each dimension, all that decides its blocks. Only "auto" weighs them together."""
    given = map(chunks.get, dims) if isinstance(chunks, Mapping) else [chunks]
    if any(isinstance(size, str) for size in given):
        return {dim: (dim, dims, data.shape, data.dtype, repr(preferred)) for dim in dims}
    return {
        dim: (dim, n, repr(preferred.get(dim))) for dim, n in zip(dims, data.shape, strict=True)
    }


def will_index() -> bool:
    """Whether xarray is about to load the dimension coordinates. This may only spare work."""
    return bool(_arguments_of_caller().get("create_default_indexes"))


def dropped_decode_cf() -> bool:
    """Whether the user said `decode_cf=False`, which `open_groups` passes to no engine."""
    return _arguments_of_caller().get("decode_cf") is False


def _arguments_of_caller() -> Mapping[str, Any]:
    """Those of the function that called the engine, if that is one of xarray's openers."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("xr_backend."):
        frame = frame.f_back
    return frame.f_locals if frame and frame.f_globals.get("__name__") == _API else {}
