"""The document of a new variable: its codecs and fill value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xarray import Variable

from xr_backend.catalog.zarr.create import DEFAULT_CODECS, array_document
from xr_backend.catalog.zarr.documents import Json
from xr_backend.codecs import dtypes
from xr_backend.errors import MetadataError
from xr_backend.runtime.options import Limits
from xr_backend.write.encode import cf
from xr_backend.write.encode.attributes import as_json

_KEYS = {"chunks", "shards", "filters", "serializer", "compressors", "fill_value"}
_IGNORED = {"preferred_chunks", "source", "original_shape", "coordinates"}
_PORTABLE = {"zstd", "blosc", "gzip"}


def check_keys(encoding: Mapping[str, Any]) -> None:
    if unknown := sorted(encoding.keys() - _KEYS - _IGNORED - cf.KEYS):
        raise MetadataError(
            f"There are unexpected encoding parameters: {unknown}. Use {sorted(_KEYS)}, or CF's."
        )


def inherited(variable: Variable) -> dict[str, Any]:
    """What is still right of the storage that a variable was read with.

    Filters are not: they suit one shape and type, and may round what has since been computed.
    """
    encoding = variable.encoding
    kept = {key: encoding[key] for key in cf.KEYS | {"coordinates"} if key in encoding}
    was_read = "source" in encoding or "preferred_chunks" in encoding
    kept[cf.ORIGIN] = cf.FILE if was_read else cf.VARIABLE
    compressors = [_entry(codec) for codec in _listed(encoding.get("compressors"))]
    if compressors := [entry for entry in compressors if entry.get("name") in _PORTABLE]:
        kept["compressors"] = [_for_any_type(entry) for entry in compressors]
    if encoding.get("fill_value") is not None:
        kept["former_fill_value"] = encoding["fill_value"]
    return kept


def document(
    encoded: cf.Encoded, chunks: Sequence[int], shards: Sequence[int] | None, limits: Limits
) -> Json:
    variable, dtype = encoded.variable, encoded.pack.dtype
    if not all(isinstance(dim, str) for dim in variable.dims):
        raise MetadataError(f"Dimension names must be strings, not {variable.dims}. Rename them.")
    return array_document(
        variable.shape,
        dtype,
        chunks,
        shards=shards,
        codecs=_codecs(variable.encoding),
        fill_value=_fill_value(encoded),
        dims=list(map(str, variable.dims)),
        attrs=as_json(variable.attrs),
        limits=limits,
    )


def _codecs(encoding: Mapping[str, Any]) -> list[Any]:
    compressors = encoding.get("compressors", "auto")
    compressors = list(DEFAULT_CODECS) if _is_auto(compressors) else _listed(compressors)
    if not any(_entry(codec).get("name") == "crc32c" for codec in compressors):
        compressors.append("crc32c")
    return [*_listed(encoding.get("filters")), *_listed(encoding.get("serializer")), *compressors]


def _fill_value(encoded: cf.Encoded) -> Any:
    """What a hole reads as: if anything can say so, that the value is missing."""
    encoding, dtype = encoded.variable.encoding, encoded.pack.dtype
    for value in (encoding.get("fill_value"), encoded.fill):
        if value is not None:
            return value
    if dtypes.kind(dtype) == "f" and dtype.name not in dtypes.NARROW_FLOATS:
        return np.nan
    former = np.asarray(encoding.get("former_fill_value"))
    return former[()] if former.dtype == dtype and not dtype.hasobject else None


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _listed(codecs: Any) -> list[Any]:
    if codecs is None or _is_auto(codecs):
        return []
    return list(codecs) if isinstance(codecs, list | tuple) else [codecs]


def _entry(codec: Any) -> Json:
    """The codec's name and configuration, as far as it has them."""
    if isinstance(codec, str):
        return {"name": codec}
    if not isinstance(codec, dict):
        codec = getattr(codec, "to_dict", getattr(codec, "get_config", dict))()
    if "id" in codec:
        return {"name": codec["id"], "configuration": {k: codec[k] for k in codec.keys() - {"id"}}}
    return codec


def _for_any_type(entry: Json) -> Json:
    config = entry.get("configuration", {})
    return {**entry, "configuration": {k: v for k, v in config.items() if k != "typesize"}}
