"""From the arrays of one group to a Dataset."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from xarray import Coordinates, Dataset, Variable

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.catalog.nodes import ArrayNode
from xr_backend.catalog.stored import StoredArray
from xr_backend.compat.xarray_conventions import decode_cf_variables
from xr_backend.compat.xarray_variables import data_of
from xr_backend.engine.decoding import decoding_source
from xr_backend.engine.hooks import check_coordinate
from xr_backend.engine.lazy import LazyArray, source_of
from xr_backend.engine.members import bounds_names
from xr_backend.engine.raw import dimension_names, raw_variable
from xr_backend.engine.request import OpenRequest
from xr_backend.engine.variable import unread_variable
from xr_backend.errors import LimitError, MetadataError, XrBackendError
from xr_backend.graph.chunks import preferred_blocks
from xr_backend.memory.cuda import fits_device
from xr_backend.memory.prototype import NUMPY, Prototype
from xr_backend.read.host.read import keep
from xr_backend.runtime.location import Location
from xr_backend.runtime.threads import fetch_each
from xr_backend.stores.base import Store

_KEEP_BYTES = 2**24
_UNNAMED = "__values__"  # how xarray stores a variable named None


def build_dataset(
    store: Store, nodes: Mapping[str, ArrayNode], attrs: Mapping[str, Any], request: OpenRequest
) -> Dataset:
    raw = _raw_variables(store, nodes, request)
    _check_lengths(raw)
    if (width := store.at_once(request.options)) > 1:
        _fetch_kept(raw.values(), width)
    bounds = bounds_names(variable.attrs for variable in raw.values())
    variables, attributes, named = decode_cf_variables(
        _stand_ins(nodes, request) | raw,
        dict(attrs),
        drop_variables=request.drop_variables,
        **request.decoders,
    )
    data_vars, coords = {}, {}
    for name, variable in variables.items():
        if name in named or variable.dims == (name,):
            coords[name] = _finished(variable, request, is_data=False)
        else:
            key = None if name == _UNNAMED else name
            data_vars[key] = _finished(variable, request, is_data=name not in bounds)
    dataset = Dataset(data_vars, Coordinates(coords, indexes={}), attributes)
    dataset.set_close(_close)
    return dataset


def _close() -> None:
    """Nothing is held open, but `open_mfdataset` calls this for each of its datasets."""


def _raw_variables(
    store: Store, nodes: Mapping[str, ArrayNode], request: OpenRequest
) -> dict[str, Variable]:
    wanted = {name: node for name, node in nodes.items() if name not in request.drop_variables}
    metas = {name: _meta(store, name, node) for name, node in wanted.items()}
    taken = {*nodes, *(dim for meta in metas.values() for dim in meta.dims or () if dim)}
    time_bounds = bounds_names(meta.attrs for meta in metas.values() if _is_time(meta))
    variables = {}
    for name, meta in metas.items():
        array = StoredArray(
            store, nodes[name].path, meta, request.options, nodes[name].consolidated
        )
        dims = dimension_names(array.path or name, meta.dims, len(meta.shape), taken)
        # xarray reads an index whole, and before that the first and last value of each time.
        sampled = request.decoders["decode_times"] and (_is_time(meta) or name in time_bounds)
        keep = (dims == (name,) and request.will_index) or (sampled and _is_one_small_chunk(meta))
        variables[name] = raw_variable(
            array,
            dims,
            fill_is_mask=request.use_zarr_fill_value_as_mask,
            keep=keep and _can_keep(array),
            to_decode=request.masks_and_scales(name),
        )
    return variables


def _meta(store: Store, name: str, node: ArrayNode) -> ArrayMeta:
    try:
        with Location(store.name, node.path):
            return node.meta
    except XrBackendError as error:
        error.args += (f"To open the other variables, pass drop_variables=[{name!r}].",)
        raise


def _is_time(meta: ArrayMeta) -> bool:
    units = meta.attrs.get("units")
    return isinstance(units, str) and "since" in units


def _is_one_small_chunk(meta: ArrayMeta) -> bool:
    counts = (axis.count(length) for axis, length in zip(meta.chunks, meta.shape, strict=True))
    return math.prod(counts) == 1 and math.prod(meta.shape) * meta.dtype.itemsize <= _KEEP_BYTES


def _can_keep(array: StoredArray) -> bool:
    try:
        check_coordinate(array)
    except LimitError:  # which is raised again if xarray comes to load it
        return False
    return all(array.meta.shape)


def _stand_ins(nodes: Mapping[str, ArrayNode], request: OpenRequest) -> dict[Any, Variable]:
    """Dropped variables still lend their units to their bounds, as with other engines."""
    stand_ins = {}
    for name in request.drop_variables & nodes.keys():
        with suppress(XrBackendError):
            stand_ins[name] = Variable((), 0, dict(nodes[name].attrs))
    return stand_ins


def _check_lengths(variables: Mapping[str, Variable]) -> None:
    first: dict[Hashable, tuple[int, str]] = {}
    for name, variable in variables.items():
        for dim, length in zip(variable.dims, variable.shape, strict=True):
            expected, owner = first.setdefault(dim, (length, name))
            if length != expected:
                raise MetadataError(
                    f"There are conflicting sizes for dimension {dim!r}: {expected} in {owner!r} "
                    f"and {length} in {name!r}. Choose between them with variables= or "
                    "drop_variables=, or open each with xr_backend.open_array."
                )


def _fetch_kept(variables: Iterable[Variable], width: int) -> None:
    """Fetch side by side what xarray is about to read one after another."""
    kept = [source for source in map(source_of, variables) if source and source.kept]
    fetch_each(keep, kept, width)


def _finished(variable: Variable, request: OpenRequest, *, is_data: bool) -> Variable:
    """The decoded variable, on one source that does the decoding and makes the right blocks."""
    data = data_of(variable)
    prototype: Prototype = NUMPY
    if (raw := source_of(variable)) is not None and not raw.array.meta.in_one_object:
        blocks = preferred_blocks(raw.array.meta, variable.dtype.itemsize)
        variable.encoding["preferred_chunks"] = dict(zip(variable.dims, blocks, strict=False))
    if (source := decoding_source(data)) is not None:
        if is_data and fits_device(source.dtype):
            prototype = request.prototype
        data = LazyArray(source if prototype == NUMPY else replace(source, prototype=prototype))
    return unread_variable(variable, data, prototype)
