"""The class of blocks on a GPU. Importing this imports CuPy, and makes the class known."""

from __future__ import annotations

import importlib.util

import numpy as np
from dask.array import dispatch

from xr_backend.compat import device_hooks
from xr_backend.memory.device_array.array import DeviceArray, adopt
from xr_backend.memory.device_array.groups import aggregate

__all__ = ["DeviceArray", "adopt"]

# Dask would find CuPy's functions for these. NumPy's come back to the class.
dispatch.concatenate_lookup.register(DeviceArray, np.concatenate)
dispatch.einsum_lookup.register(DeviceArray, np.einsum)
dispatch.take_lookup.register(DeviceArray, np.take)
dispatch.tensordot_lookup.register(DeviceArray, np.tensordot)
dispatch.empty_lookup.register(DeviceArray, DeviceArray)

device_hooks.hide_from_xarray(DeviceArray)
device_hooks.load_for_xarray(DeviceArray)
device_hooks.let_xarray_use_flox(DeviceArray)
device_hooks.divert_flox(DeviceArray, aggregate)
device_hooks.divert_dask_quantiles(DeviceArray, np.nanquantile)
device_hooks.let_cupy_stack(DeviceArray)

if importlib.util.find_spec("distributed"):
    from xr_backend.memory.cluster import send_as

    send_as(DeviceArray)
