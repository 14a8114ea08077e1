"""One variable's values, and the place that they go to."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xarray import Variable

from xr_backend.compat.xarray_indexing import innermost, is_lazy_array
from xr_backend.compat.xarray_variables import data_of, is_in_memory
from xr_backend.indexing.selection import Selection
from xr_backend.memory.cuda import is_on_device
from xr_backend.write.shards.writer import Writer


@dataclass(frozen=True, eq=False)
class Job:
    variable: Variable
    writer: Writer
    box: Sequence[range]
    read_in: Mapping[Hashable, Any]  # the chunks of the file that it was opened from, by dim

    @property
    def selection(self) -> Selection:
        return Selection.outer(self.box)

    @property
    def overwrites(self) -> bool:
        """Whether it replaces values that are there already."""
        return self.writer.shown == self.writer.array.meta.shape

    @property
    def is_chunked(self) -> bool:
        return self.variable.chunks is not None

    @property
    def is_lazy(self) -> bool:
        data = data_of(self.variable)
        unread = is_lazy_array(data) and not is_on_device(innermost(data))
        return self.is_chunked or (unread and not is_in_memory(self.variable))

    def check(self) -> None:
        """Raise now if values that are in host memory do not fit."""
        values, array, pack = data_of(self.variable), self.writer.array, self.writer.pack
        if pack and isinstance(values, np.ndarray):
            flags: Any = ["external_loop", "buffered", "refs_ok"]
            with array.location():
                for part in np.nditer(values, flags, buffersize=2**17):
                    pack(np.asarray(part))
