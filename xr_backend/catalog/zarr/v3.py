"""Zarr v3's `zarr.json`."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from xr_backend.catalog.metadata import check_chunk_size, check_item_size
from xr_backend.catalog.zarr import attributes, fills, type_names, v3_codecs
from xr_backend.catalog.zarr import documents as d
from xr_backend.catalog.zarr.metadata import ZarrMeta, parse_chunk_shape, parse_shape
from xr_backend.codecs import dtypes
from xr_backend.indexing.grid import Axis
from xr_backend.runtime.options import Limits

_GROUP_FIELDS = {"zarr_format", "node_type", "attributes", "consolidated_metadata"}
_ARRAY_FIELDS = {
    *("zarr_format", "node_type", "attributes", "shape", "data_type", "chunk_grid"),
    *("chunk_key_encoding", "fill_value", "codecs", "dimension_names", "storage_transformers"),
}


def check_group(document: d.Json) -> None:
    _check_fields(document, _GROUP_FIELDS)


def _check_fields(document: d.Json, known: set[str]) -> None:
    if d.required(document, "zarr_format") != 3:
        raise d.unsupported("zarr_format", document["zarr_format"])
    for name, value in document.items():
        if name not in known and not d.skippable(value):
            raise d.unsupported("metadata field", name)


def parse_array(document: d.Json, limits: Limits, extra: Collection[str] = ()) -> ZarrMeta:
    """`extra` are the user's `extra_codecs`."""
    _check_fields(document, _ARRAY_FIELDS)
    d.choice(d.required(document, "node_type"), "node_type", ("array",))
    for entry in d.sequence(document.get("storage_transformers") or [], "storage_transformers"):
        if not d.skippable(entry):
            raise d.unsupported("storage transformer", d.extension(entry, "A transformer")[0])
    shape = parse_shape(document, limits)
    dtype = type_names.from_v3(d.required(document, "data_type"))
    check_item_size(dtype, limits)
    fill_value = d.required(document, "fill_value")
    fill = fills.from_json(
        "" if fill_value is None and dtype.hasobject else fill_value, dtypes.in_order(dtype, "<")
    )

    shards = _grid(d.required(document, "chunk_grid"), shape)
    largest = tuple(max(axis.sizes) for axis in shards)
    unit = tuple(math.gcd(*axis.sizes) for axis in shards)
    codecs = d.required(document, "codecs")
    chain = v3_codecs.parse_chain(codecs, v3_codecs.Given(fill, largest, unit, limits, extra))
    chunks, sharding = shards, None
    if v3_codecs.is_divisible(chain):
        largest, chain, sharding = v3_codecs.divide(chain)
        chunks = tuple(map(Axis.regular, largest))
    check_chunk_size(largest, dtype, limits)

    name, config = d.extension(document.get("chunk_key_encoding", "default"), "chunk_key_encoding")
    if name not in ("default", "v2"):
        raise d.unsupported("chunk key encoding", name)
    separator = config.get("separator", "/" if name == "default" else ".")
    return ZarrMeta(
        zarr_format=3,
        shape=shape,
        fill=fill,
        has_fill_value=fill_value is not None,
        shards=shards,
        chunks=chunks,
        sharding=sharding,
        chain=chain,
        key_prefix=("c",) if name == "default" else (),
        separator=d.choice(separator, "A key's separator", (".", "/")),
        dims=attributes.dims(document, document.get("attributes"), 3),
        attrs=attributes.of_array(document.get("attributes"), 3),
    )


def _grid(value: Any, shape: tuple[int, ...]) -> tuple[Axis, ...]:
    name, config = d.extension(value, "chunk_grid")
    if name == "regular":
        sizes = parse_chunk_shape(d.required(config, "chunk_shape"), shape, "chunk_shape")
        return tuple(map(Axis.regular, sizes))
    if name != "rectilinear":
        raise d.unsupported("chunk grid", name)
    if config.get("kind") != "inline":
        raise d.unsupported("kind of rectilinear grid", config.get("kind"))
    axes = d.sequence(d.required(config, "chunk_shapes"), "chunk_shapes")
    if len(axes) != len(shape):
        raise d.malformed("chunk_shapes", f"a list of {len(shape)} entries", axes)
    return tuple(map(_axis, axes, shape))


def _axis(value: Any, length: int) -> Axis:
    if not isinstance(value, list):
        return Axis.regular(d.integer(value, "A chunk's length", 1))
    runs: list[tuple[int, int]] = []
    covered = 0
    for entry in value:
        run = d.integers(entry if isinstance(entry, list) else [entry, 1], "chunk_shapes", 1)
        if len(run) != 2:
            raise d.malformed("A run of chunks", "[length, count]", entry)
        if covered < length or not runs:
            runs.append((run[0], run[1]))
        covered += run[0] * run[1]
    if covered < length:
        raise d.malformed("The chunks of an axis", f"{length} or more long in all", covered)
    return Axis.from_runs(runs)
