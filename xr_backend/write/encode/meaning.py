"""The attributes that say what a variable's numbers mean."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

KEYS = ("units", "flag_values", "flag_masks", "flag_meanings")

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
            plain = _plain_units if key == "units" else _plain_flags
            if plain(first[key]) != plain(second[key]):
                return key
    return None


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
