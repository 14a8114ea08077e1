"""Attributes and dimension names, which can be read whatever an array's type and codecs are."""

from __future__ import annotations

from typing import Any

from xr_backend.catalog.metadata import Dims
from xr_backend.catalog.zarr import documents as d


def of_group(stored: Any) -> d.Json:
    """The attributes that a user sees: those of NCZarr are hidden."""
    attrs = d.mapping(stored or {}, "The attributes")
    return {name: value for name, value in attrs.items() if not name.lower().startswith("_nc")}


def of_array(stored: Any, zarr_format: int) -> d.Json:
    if zarr_format == 3:
        return dict(d.mapping(stored or {}, "The attributes"))
    return {name: value for name, value in of_group(stored).items() if name != "_ARRAY_DIMENSIONS"}


def dims(document: d.Json, stored: Any, zarr_format: int) -> Dims:
    """The names of an array's dimensions, from its document and its stored attributes."""
    attrs = d.mapping(stored or {}, "The attributes")
    shape = d.sequence(d.required(document, "shape"), "shape")
    if zarr_format == 3 and (names := document.get("dimension_names")) is not None:
        if (fitted := _fitted(names, shape)) is None:
            raise d.malformed("The dimension names", f"a list of {len(shape)} strings", names)
        return fitted
    # These are only conventions, so one that does not fit is no reason to refuse the values.
    for names in (attrs.get("_ARRAY_DIMENSIONS"), _nczarr_dims(document | attrs)):
        if fitted := _fitted(names, shape):
            return fitted
    return None if shape else ()


def _fitted(names: Any, shape: list[Any]) -> Dims:
    names = [names] if isinstance(names, str) else names
    if names == [] and shape == [1]:  # NCZarr's scalar
        return ("_scalar_",)
    fits = isinstance(names, list) and len(names) == len(shape)
    return tuple(names) if fits and all(isinstance(name, str | None) for name in names) else None


def _nczarr_dims(fields: d.Json) -> list[Any] | None:
    for name, array in fields.items():
        if name.lower() == "_nczarr_array" and isinstance(array, dict):
            paths = array.get("dimension_references", array.get("dimrefs"))
            if isinstance(paths, list):
                return [p.rpartition("/")[2] if isinstance(p, str) else p for p in paths]
    return None
