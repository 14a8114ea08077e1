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
from xarray.core.indexing import ExplicitlyIndexed
from xarray.namedarray.parallelcompat import guess_chunkmanager

from xr_backend.engine.lazy import LazyArray, unwrapped, wrappers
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
        return self._replace()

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
        from dask.array.core import Array

        from xr_backend.graph.array import from_source

        chunks = {} if chunks is None else chunks
        lazy, inner = unwrapped(self._data), wrappers(self._data)[-1]
        manager, extra = guess_chunkmanager(chunked_array_type), dict(from_array_kwargs or {})
        if (
            lazy is not None
            and manager.array_cls is Array
            and not (name or lock or extra.get("lock"))
        ):
            if isinstance(chunks, Mapping):
                by_dim = {**kwargs, **chunks}
                chunks = tuple(map(by_dim.get, self.dims, self.shape))
            source = replace(lazy.source, kept=None) if lazy.source.kept else lazy.source
            return self._replace(data=from_source(source, chunks, lazy.selection))

        data: Any = self._data
        if not isinstance(inner, LazyArray):
            data = data.get_duck_array()
        elif inner.source.prototype != NUMPY:
            raise UnsupportedError(
                "Chunking this variable would turn its blocks into NumPy arrays. Open the "
                "dataset with chunks={} and Dask's own chunk manager, or call .load() first."
            )
        elif extra.get("name"):  # xarray's is the same for two groups, and after a write
            extra["name"] += inner.source.token
        plain = Variable(self._dims, data, self._attrs, self._encoding, fastpath=True)
        return plain.chunk(chunks, name, lock, inline_array, manager, extra, **kwargs)

    def _settle(self) -> Any:
        *outer, inner = wrappers(self._data)
        cached_elsewhere = outer and not isinstance(inner, np.ndarray)
        if not (isinstance(inner, LazyArray) or cached_elsewhere):
            self.__class__ = Variable  # type: ignore[assignment]
        return self


class LoadedVariable(Variable):
    """Declines the lazy wrapper that xarray puts on an engine's data, and so is never chunked."""

    __slots__ = ()

    @Variable.data.setter  # type: ignore[attr-defined]
    def data(self, data: Any) -> None:
        self.__class__ = Variable  # type: ignore[assignment]
        if not isinstance(data, ExplicitlyIndexed):
            self.data = data


def with_prototype(variable: Variable, prototype: Prototype) -> Variable | None:
    """The same unread variable with other blocks; None if it is not one of our unread ones."""
    lazy = unwrapped(variable._data)
    if lazy is None:
        return None
    data: Any = LazyArray(lazy.source.with_prototype(prototype), lazy.selection)
    for guard in reversed(wrappers(variable._data)[:-1]):
        data = type(guard)(data)
    kind = Variable if prototype == NUMPY else StoredVariable
    return kind(variable.dims, data, variable.attrs, variable.encoding, fastpath=True)
