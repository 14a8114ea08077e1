"""The hook by which the engine, and not xarray, builds a variable's Dask array.

xarray would declare NumPy blocks, and copy CuPy blocks back to the host. It makes the array by
calling `Variable.chunk`, so we override that. xarray does not promise this; tests guard it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from xarray import Variable

from xr_backend.compat.xarray_chunks import chunks_with_dask, chunks_with_dask_array
from xr_backend.compat.xarray_indexing import guarded_like, innermost, wrappers
from xr_backend.compat.xarray_variables import data_of, with_data
from xr_backend.engine.lazy import LazyArray, unwrapped
from xr_backend.errors import UnsupportedError
from xr_backend.memory.prototype import NUMPY, Prototype


class StoredVariable(Variable):
    """Becomes a plain `Variable` as soon as its data is loaded or replaced."""

    __slots__ = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._settle()

    @Variable.data.setter  # type: ignore[attr-defined]
    def data(self, data: Any) -> None:
        Variable.data.fset(self, data)  # type: ignore[attr-defined]
        self._settle()

    def load(self, **kwargs: Any) -> Any:
        return super().load(**kwargs)._settle()

    async def load_async(self, **kwargs: Any) -> Any:
        return (await super().load_async(**kwargs))._settle()

    def to_base_variable(self) -> Variable:
        return with_data(self, data_of(self), type(self))

    def chunk(  # type: ignore[override]
        self,
        chunks: Any = None,
        name: str | None = None,
        lock: Any = None,
        inline_array: bool | None = None,
        chunked_array_type: Any = None,
        from_array_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        from xr_backend.compat.dask_expressions import as_xarrays_kind
        from xr_backend.graph.array import from_source

        chunks = {} if chunks is None else chunks
        data, extra = data_of(self), dict(from_array_kwargs or {})
        lazy, inner = unwrapped(data), innermost(data)
        # dask-array narrows the reads of xarray's own array, but declares NumPy blocks for it.
        other_blocks = lazy is not None and lazy.source.prototype != NUMPY
        converted = other_blocks and chunks_with_dask_array(chunked_array_type)
        if (
            lazy is not None
            and (converted or chunks_with_dask(chunked_array_type))
            and not (name or lock or extra.get("lock"))
        ):
            if isinstance(chunks, Mapping):
                by_dim = {**kwargs, **chunks}
                chunks = tuple(map(by_dim.get, self.dims, self.shape))
            source = replace(lazy.source, kept=None) if lazy.source.kept else lazy.source
            array = from_source(source, chunks, lazy.selection)
            return with_data(self, as_xarrays_kind(array, chunked_array_type))

        if not isinstance(inner, LazyArray):
            data = data.get_duck_array()
        elif inner.source.prototype != NUMPY:
            raise UnsupportedError(
                "Chunking this variable would turn its blocks into NumPy arrays. Open the "
                "dataset with chunks={} and Dask's own chunk manager, or call .load() first."
            )
        elif extra.get("name"):  # xarray's is the same for two groups, and after a write
            extra["name"] += inner.source.token
        plain = with_data(self, data)
        return plain.chunk(chunks, name, lock, inline_array, chunked_array_type, extra, **kwargs)

    def _settle(self) -> Any:
        *outer, inner = wrappers(data_of(self))
        cached_elsewhere = outer and not isinstance(inner, np.ndarray)
        if not (isinstance(inner, LazyArray) or cached_elsewhere):
            self.__class__ = Variable  # type: ignore[assignment]
        return self


def unread_variable(like: Variable, data: Any, prototype: Prototype) -> Variable:
    """A variable around lazy data, whose blocks will be the prototype's.

    Python lets a subclass answer a comparison first, which reorders the result's dims. So with
    NumPy blocks it is a plain `Variable`, unless xarray comes to chunk it as it opens it.
    """
    return with_data(like, data, Variable if prototype == NUMPY else StoredVariable)


def with_prototype(variable: Variable, prototype: Prototype) -> Variable | None:
    """The same unread variable with other blocks; None if it is not one of our unread ones."""
    lazy = unwrapped(data_of(variable))
    if lazy is None:
        return None
    moved = LazyArray(lazy.source.with_prototype(prototype), lazy.selection)
    return unread_variable(variable, guarded_like(data_of(variable), moved), prototype)
