"""Make the class of blocks known to Dask, distributed, xarray, flox and CuPy."""

from __future__ import annotations

import importlib.util

import numpy as np
from dask.array import dispatch

from xr_backend.compat import device_hooks
from xr_backend.memory.device_array.groups import aggregate


def register(kind: type) -> None:
    # Dask would find CuPy's functions for these. NumPy's come back to the class.
    dispatch.concatenate_lookup.register(kind, np.concatenate)
    dispatch.einsum_lookup.register(kind, np.einsum)
    dispatch.take_lookup.register(kind, np.take)
    dispatch.tensordot_lookup.register(kind, np.tensordot)
    dispatch.empty_lookup.register(kind, kind)

    device_hooks.hide_from_xarray(kind)
    device_hooks.load_for_xarray(kind)
    device_hooks.let_xarray_use_flox(kind)
    device_hooks.divert_flox(kind, aggregate)
    device_hooks.divert_dask_quantiles(kind, np.nanquantile)
    device_hooks.let_cupy_stack(kind)

    if importlib.util.find_spec("distributed"):
        from xr_backend.memory.device_array.serialization import send_as

        send_as(kind)
