"""The documents of new v3 arrays and groups."""

from __future__ import annotations

import copy
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xr_backend.catalog.zarr import documents as d
from xr_backend.catalog.zarr import fills, registry, spelling, type_names, v3, v3_codecs
from xr_backend.codecs import dtypes
from xr_backend.errors import MetadataError
from xr_backend.runtime.options import Limits

DEFAULT_CODECS = ({"name": "zstd", "configuration": {"level": 1}}, "crc32c")


def group_document() -> d.Json:
    return {"zarr_format": 3, "node_type": "group", "attributes": {}}


def array_document(
    shape: Sequence[int],
    dtype: DTypeLike,
    chunks: Sequence[int],
    *,
    shards: Sequence[int] | None = None,
    codecs: Sequence[Any] | None = None,
    fill_value: Any = None,
    dims: Sequence[str | None] | None = None,
    attrs: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
) -> d.Json:
    """A `zarr.json` that has been checked, with every codec spelled out.

    `codecs` are those of one chunk: names, v3 or numcodecs dicts, or codec objects of zarr-python
    or numcodecs. The serializer may be left out. `attrs` must already be JSON values.
    """
    limits = limits or Limits()
    dtype = dtypes.STRING if dtype is str else np.dtype(dtype)  # type: ignore[arg-type]
    data_type = type_names.to_v3(dtype)
    fill = _fill(fill_value, type_names.from_v3(data_type))
    chunk_shape = d.integers(_lengths(chunks), "chunks", 1)
    entries = _with_serializer(DEFAULT_CODECS if codecs is None else codecs, fill.dtype)
    chain = v3_codecs.parse_chain(entries, v3_codecs.Given(fill, chunk_shape, chunk_shape, limits))
    spelled = spelling.chain_as_v3(chain)
    _check_kept(entries, spelled)
    if shards is not None:
        config = {
            "chunk_shape": list(chunk_shape),
            "codecs": spelled,
            "index_codecs": copy.deepcopy(v3_codecs.INDEX_CODECS),
            "index_location": "end",
        }
        spelled = [{"name": "sharding_indexed", "configuration": config}]
    grid = _lengths(chunks if shards is None else shards)
    document = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": _lengths(shape),
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": grid}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": fills.to_json(fill),
        "codecs": spelled,
        "attributes": dict(attrs or {}),
    }
    if dims is not None:
        document["dimension_names"] = [dims] if isinstance(dims, str) else list(dims)
    v3.parse_array(document, limits)
    return document


def _lengths(lengths: Sequence[int]) -> list[int]:
    return [operator.index(length) for length in lengths]


def _fill(value: Any, dtype: np.dtype) -> NDArray[Any]:
    """None is zero, empty or NaT. A value that the type would alter is refused, rounding aside."""
    if value is None:
        return fills.from_json("NaT" if dtype.kind in "mM" else "" if dtype.hasobject else 0, dtype)
    try:
        with np.errstate(over="raise", invalid="raise"):
            fill = np.array(value, dtype)
        kept = dtypes.kind(dtype) in "fcmMV" or fill == value
        if not fill.shape and kept and (dtype.kind != "O" or isinstance(value, bytes)):
            return fill
    except (TypeError, ValueError, OverflowError, FloatingPointError):
        pass
    raise MetadataError(f"The fill value {value!r} is no value of type {dtype}.")


def _entry(codec: Any) -> d.Json:
    unset = getattr(codec, "_tunable_attrs", ())  # what zarr-python would choose for the type
    if not isinstance(codec, dict | str):
        describe = getattr(codec, "to_dict", None) or getattr(codec, "get_config", None)
        codec = describe() if describe else codec
    if isinstance(codec, dict) and isinstance(codec.get("id"), str):
        name, config = codec["id"], {key: value for key, value in codec.items() if key != "id"}
        name = f"numcodecs.{name}" if name in registry.FILTERS else name
    else:
        name, config = d.extension(codec, "A codec")
    return {"name": name, "configuration": {k: v for k, v in config.items() if k not in unset}}


def _short(entry: d.Json) -> str:
    return entry["name"].removeprefix("numcodecs.")


def _with_serializer(codecs: Sequence[Any], dtype: np.dtype) -> list[d.Json]:
    entries = list(map(_entry, codecs if isinstance(codecs, list | tuple) else [codecs]))
    names = list(map(_short, entries))
    if v3_codecs.SERIALIZERS.isdisjoint(names):
        place = max(
            (n + 1 for n, name in enumerate(names) if name in v3_codecs.ARRAY_CODECS), default=0
        )
        entries.insert(
            place, _entry({"T": "vlen-utf8", "O": "vlen-bytes"}.get(dtype.kind, "bytes"))
        )
    return entries


def _check_kept(entries: list[d.Json], spelled: list[d.Json]) -> None:
    """Reading forgives settings that are unknown or out of range. A user is told of them."""
    written = iter([entry for entry in spelled if _short(entry) != "transpose"])
    for entry in entries:
        name = _short(entry)
        kept = {} if name == "transpose" else next(written).get("configuration", {})
        if name not in registry.HINTED:
            continue
        for key, value in entry["configuration"].items():
            numbered = (name, key) == ("blosc", "shuffle") and value in (-1, 0, 1, 2)
            if value is not None and not numbered and kept.get(key) != value:
                raise MetadataError(
                    f"The {name} codec cannot be written with {key}={value!r}. The nearest "
                    f"settings that it takes are {kept}."
                )
