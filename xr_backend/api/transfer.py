"""Moving blocks, Dask arrays and xarray objects between the host and a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from xr_backend.compat.dask_arrays import meta_of
from xr_backend.compat.dask_expressions import is_dask_array
from xr_backend.compat.xarray_objects import array_with, dataset_with
from xr_backend.compat.xarray_variables import data_of, is_in_memory
from xr_backend.engine.members import bounds_names
from xr_backend.engine.variable import with_prototype
from xr_backend.graph.array import SourceArray
from xr_backend.graph.recipes.elementwise import elementwise
from xr_backend.graph.recipes.stored import layer_of
from xr_backend.memory.cuda import download, fits_device, is_on_device, load_cupy, uses_device
from xr_backend.memory.cuda_prototype import CuPyPrototype, as_block
from xr_backend.memory.mirror import Mirror
from xr_backend.memory.prototype import NUMPY, Prototype


def to_host(obj: Any) -> Any:
    """Turn CuPy arrays into NumPy arrays, as you must before plotting.

    Parameters
    ----------
    obj : array, Mirror, Variable, DataArray, Dataset or DataTree
        An array may be NumPy's, CuPy's or Dask's. What is on the host stays there.

    Returns
    -------
    array or xarray object
        What was lazy stays lazy. Stored values that nothing was computed from are then read
        straight to the host.

    Examples
    --------
    >>> import numpy as np, xr_backend as xb
    >>> first = xb.open_zarr("era.zarr", prototype="cupy").t2m[0].compute()
    >>> isinstance(xb.to_host(first).data, np.ndarray)
    True
    """
    return _move(obj, NUMPY)


def to_device(obj: Any) -> Any:
    """Turn NumPy arrays into CuPy arrays on the current GPU.

    Parameters
    ----------
    obj : array, Mirror, Variable, DataArray, Dataset or DataTree
        An array may be NumPy's, CuPy's or Dask's. Of an xarray object, only numeric data variables
        move. Coordinates, bounds, times and strings stay on the host.

    Returns
    -------
    array or xarray object
        What was lazy stays lazy.

    Raises
    ------
    DeviceError
        If CuPy or a GPU is missing.

    Examples
    --------
    >>> import cupy, xr_backend as xb
    >>> ds = xb.to_device(xb.open_zarr("era.zarr"))
    >>> isinstance(ds.t2m[0].compute().data, cupy.ndarray)
    True
    """
    load_cupy()
    return _move(obj, CuPyPrototype())


def _move(obj: Any, prototype: Prototype) -> Any:
    """`obj` with blocks of `prototype`, which is NumPy's or CuPy's."""
    if isinstance(obj, xr.DataTree):
        tree = obj.copy()
        for node in tree.subtree:
            node.dataset = _move(node.to_dataset(inherit=False), prototype)
        return tree
    if isinstance(obj, xr.Dataset):
        return _move_dataset(obj, prototype)
    if isinstance(obj, xr.DataArray):
        coords = _move_dataset(obj.coords.to_dataset(), prototype).variables
        data = obj.variable if prototype == NUMPY else obj.variable.to_base_variable()
        return array_with(obj, _move_variable(data, prototype), coords)
    if isinstance(obj, xr.Variable):
        return _move_variable(obj, prototype)
    if is_dask_array(obj):
        return _move_dask(obj, prototype)
    if isinstance(obj, Mirror):
        return obj.get("host" if prototype == NUMPY else "device")
    if is_on_device(obj) or isinstance(obj, np.ndarray | np.generic):
        return _move_block(obj, prototype)
    raise TypeError(
        f"Cannot move a {type(obj).__name__} between host and device. Pass a NumPy, CuPy or Dask "
        "array, or an xarray object."
    )


def _move_dataset(dataset: xr.Dataset, prototype: Prototype) -> xr.Dataset:
    staying = set() if prototype == NUMPY else {*dataset.coords, *_bounds(dataset)}
    moved = {
        name: _move_variable(variable, prototype)
        for name, variable in dataset.variables.items()
        if name not in staying and name not in dataset.xindexes
    }
    return dataset_with(dataset, moved)


def _bounds(dataset: xr.Dataset) -> set[str]:
    """The names of the variables that hold other variables' cell bounds."""
    notes = [each for v in dataset.variables.values() for each in (v.attrs, v.encoding)]
    return bounds_names(notes)


def _move_variable(variable: xr.Variable, prototype: Prototype) -> xr.Variable:
    numeric = isinstance(variable.dtype, np.dtype) and fits_device(variable.dtype)
    if not numeric or isinstance(variable, xr.IndexVariable):
        return variable.copy(deep=False)
    if (stored := with_prototype(variable, prototype)) is not None:
        return stored
    if variable.chunks is None and not (is_in_memory(variable) or is_on_device(data_of(variable))):
        if prototype == NUMPY:  # it is another engine's lazy array
            return variable.copy(deep=False)
        variable = variable.chunk()
    return variable.copy(deep=False, data=_move(variable.data, prototype))


def _move_dask(array: Any, prototype: Prototype) -> Any:
    # Dask's guess at the blocks' type may be wrong after a step that involves a GPU.
    is_known = layer_of(array) is not None or not uses_device()
    if is_known and _is_there(meta_of(array), prototype):
        return array
    if prototype == NUMPY and not fits_device(array.dtype):
        return array
    if prototype == NUMPY and not is_on_device(meta_of(array)):
        meta = meta_of(array)  # which may be masked
    else:  # without an axis it would hold a value, and Dask would download that to name it
        meta = prototype.empty((0,) * max(array.ndim, 1), array.dtype)
    if isinstance(array, SourceArray) and (stored := array.with_prototype(prototype)) is not None:
        return stored
    if isinstance(array, SourceArray):
        return elementwise("move", lambda x: x.map_blocks(_move_block, prototype, meta=meta), array)
    return array.map_blocks(_move_block, prototype, meta=meta)


def _move_block(block: Any, prototype: Prototype) -> Any:
    if _is_there(block, prototype):
        return block
    if is_on_device(block):
        return download(block) if prototype == NUMPY else as_block(block)
    if np.ma.is_masked(block):
        raise TypeError("CuPy has no masked arrays. Pass block.filled(np.nan) instead.")
    return prototype.from_host(block)


def _is_there(block: Any, prototype: Prototype) -> bool:
    if prototype == NUMPY:
        return not is_on_device(block)
    return is_on_device(block) and as_block(block) is block
