"""The attributes that say what a variable's numbers mean."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

KEYS = ("units", "flag_values", "flag_masks", "flag_meanings", "positive")
_WKT = ("crs_wkt", "spatial_ref")

_SPELLINGS = {
    "K": r"kelvins?|deg(rees?)?[_ ]?k",
    "degC": r"°c|celsius|deg(rees?)?[_ ]?c(elsius)?",
    "degrees_north": r"degrees?_?n(orth)?",
    "degrees_east": r"degrees?_?e(ast)?",
    "m": r"met(er|re)s?",
    "hPa": r"mb|mbar|millibars?",
    "%": r"percent",
}


def difference(first: Mapping[Any, Any], second: Mapping[Any, Any]) -> str | None:
    """An attribute that both have, and by which equal numbers would mean different things."""
    for key in KEYS:
        if key in first and key in second:
            plain = {"units": _plain_units, "positive": _lower}.get(key, _plain_flags)
            if plain(first[key]) != plain(second[key]):
                return key
    return _other_projection(first, second) if is_projection(first) else None


def counts_dates(attrs: Mapping[Any, Any]) -> bool:
    return " since " in str(attrs.get("units"))


def is_projection(attrs: Mapping[Any, Any]) -> bool:
    """Whether they are those of a grid mapping, a variable whose value means nothing."""
    return any(key in attrs for key in ("grid_mapping_name", *_WKT))


def _other_projection(first: Mapping[Any, Any], second: Mapping[Any, Any]) -> str | None:
    """Libraries word one projection's WKT differently, so CF's parameters count before it."""
    common = [key for key in first if key in second and not key.startswith(("_", "missing"))]
    for key in common:
        ours, theirs = np.ravel(first[key]), np.ravel(second[key])
        if ours.dtype.kind in "iuf" and theirs.dtype.kind in "iuf":
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-6, equal_nan=True):
                return key
        elif key == "grid_mapping_name" and first[key] != second[key]:
            return key
    for key in filter(common.__contains__, _WKT):
        codes = [re.search(r'"EPSG",\s*"?(\d+)"?\]\s*\]\s*$', str(a[key])) for a in (first, second)]
        if codes[0] and codes[1]:
            return key if codes[0][1] != codes[1][1] else None
        if "grid_mapping_name" not in common and first[key] != second[key]:
            return key
    return None


def _lower(text: Any) -> str:
    return str(text).lower()


def _plain_units(units: Any) -> str:
    """One spelling for "m s**-1", "m s-1" and "m/s". Nothing is converted."""
    text = str(units).strip()
    for name, pattern in _SPELLINGS.items():
        if re.fullmatch(pattern, text, re.I):
            return name
    text = re.sub(r"\*\*|\^", "", text)
    text = re.sub(r"\s*/\s*([A-Za-z]+)(\d*)", lambda m: f" {m[1]}-{m[2] or 1}", text)
    return " ".join(text.split())


def _plain_flags(flags: Any) -> list[Any]:
    return flags.split() if isinstance(flags, str) else np.ravel(flags).tolist()
