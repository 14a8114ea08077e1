"""A stored array together with what its values become, and where they go."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from dask.tokenize import tokenize
from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.memory.prototype import NUMPY, Prototype
from xr_backend.read.transform import Transform


class Kept:
    """Room for all the raw values of a small array, and where its holes are."""

    content: tuple[NDArray[Any], NDArray[np.bool_] | None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()


@dataclass(frozen=True, eq=False)
class Source:
    array: StoredArray
    transform: Transform
    prototype: Prototype = NUMPY
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # new with each open
    kept: Kept | None = None  # for what xarray reads again and again while it opens a dataset

    @classmethod
    def raw(
        cls, array: StoredArray, prototype: Prototype = NUMPY, kept: Kept | None = None
    ) -> Source:
        """The array's values as they are stored."""
        return cls(array, Transform.identity(array.meta.dtype), prototype, kept=kept)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.meta.shape

    @property
    def dtype(self) -> np.dtype:
        return self.transform.dtype

    @property
    def blank(self) -> Any:
        """What the values of absent chunks become; None if they are the fill value's."""
        dtype = self.dtype
        if self.array.options.missing_chunks != "nan":
            return None
        if dtype.kind in "mM":
            return np.array("NaT", dtype)
        if dtype.kind == "O":  # times in other calendars, unless the stored type is objects
            return None if self.array.meta.dtype.kind in "OSUT" else np.nan
        return np.nan if dtype.kind in "fc" or dtype.name == "bfloat16" else None

    def with_prototype(self, prototype: Prototype) -> Source:
        if prototype == self.prototype:
            return self
        return replace(self, prototype=prototype, token=tokenize(self.token, prototype))
