"""A fast xarray engine for Zarr stores and NetCDF files, with NumPy or CuPy blocks."""

from __future__ import annotations

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from xr_backend import errors

if TYPE_CHECKING:
    from xr_backend.api.array import Array, open_array
    from xr_backend.api.counting import counters
    from xr_backend.api.dataset import open_zarr
    from xr_backend.api.explanation import explain
    from xr_backend.api.masks import apply_masks
    from xr_backend.api.multiarray import MultiArray
    from xr_backend.api.transfer import to_device, to_host
    from xr_backend.api.verification import verify
    from xr_backend.api.writing import create_array, to_zarr
    from xr_backend.memory.dlpack import as_dlpack
    from xr_backend.memory.mirror import Mirror
    from xr_backend.memory.prototype import Prototype

__all__ = [
    "Array",
    "Mirror",
    "MultiArray",
    "Prototype",
    "apply_masks",
    "as_dlpack",
    "counters",
    "create_array",
    "errors",
    "explain",
    "open_array",
    "open_zarr",
    "to_device",
    "to_host",
    "to_zarr",
    "verify",
]

# xarray imports every engine when it looks for one, so each name is imported on first use.
_HOMES = {
    "Array": "api.array",
    "Mirror": "memory.mirror",
    "MultiArray": "api.multiarray",
    "Prototype": "memory.prototype",
    "apply_masks": "api.masks",
    "as_dlpack": "memory.dlpack",
    "counters": "api.counting",
    "create_array": "api.writing",
    "explain": "api.explanation",
    "open_array": "api.array",
    "open_zarr": "api.dataset",
    "to_device": "api.transfer",
    "to_host": "api.transfer",
    "to_zarr": "api.writing",
    "verify": "api.verification",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return _import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
