"""From the `prototype=` option to a prototype."""

from __future__ import annotations

import re
from typing import Any

from xr_backend.memory.cuda import device_count, load_cupy
from xr_backend.memory.cuda_prototype import CuPyPrototype
from xr_backend.memory.prototype import NUMPY, Prototype
from xr_backend.memory.zarr_buffers import ZarrPrototype


def resolve_prototype(choice: Any) -> Prototype:
    """The prototype that `choice` names. Asking for a GPU that is not there fails here."""
    if isinstance(choice, Prototype):
        return choice
    if isinstance(choice, str):
        if choice == "numpy":
            return NUMPY
        if choice == "auto":
            return resolve_prototype("cupy" if device_count() else "numpy")
        if match := re.fullmatch(r"cupy(?::([0-9]+))?", choice):
            device = int(match[1]) if match[1] else None
            load_cupy(device)
            return CuPyPrototype(device)
    elif hasattr(choice, "buffer") and hasattr(choice, "nd_buffer"):
        return ZarrPrototype(choice.buffer, choice.nd_buffer)
    raise ValueError(
        "prototype must be 'numpy', 'cupy', 'cupy:N', 'auto', an instance of xr_backend.Prototype "
        f"or a zarr BufferPrototype, not {choice!r}."
    )
