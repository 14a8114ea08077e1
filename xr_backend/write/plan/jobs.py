"""One variable's values, and the place that they go to."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xarray import Variable
from xarray.core.indexing import ExplicitlyIndexed

from xr_backend.engine.lazy import wrappers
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
        *_, inner = wrappers(self.variable._data)
        unread = isinstance(self.variable._data, ExplicitlyIndexed) and not is_on_device(inner)
        return self.is_chunked or (unread and not self.variable._in_memory)

    def check(self) -> None:
        """Raise now if values that are in host memory do not fit."""
        values, array, pack = self.variable._data, self.writer.array, self.writer.pack
        if pack and isinstance(values, np.ndarray):
            flags: Any = ["external_loop", "buffered", "refs_ok"]
            with array.location():
                for part in np.nditer(values, flags, buffersize=2**17):
                    pack(np.asarray(part))
