"""The attributes of a whole, from those of its parts."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from xr_backend.catalog.zarr.documents import brief
from xr_backend.write.convert.notes import Notes
from xr_backend.write.convert.parts import Part
from xr_backend.write.convert.values import plain

_RANGES = r"(unpacked_)?(valid|actual|data)_(range|min|max)"
_EXTENTS = (
    r"time_coverage_(start|end|duration)|(stop|end)_(time|date)|RangeEnding(Date|Time)"
    r"|geospatial_(bounds|(lat|lon|vertical)_(min|max))|(north|south|east|west)ernmost_\w+"
)


def merged(
    owner: str, found: Mapping[Part, Mapping[Any, Any]], notes: Notes, *, rescaled: bool = False
) -> dict[str, Any]:
    """`found` is in joined order. `rescaled` says that the stored numbers have changed."""
    result: dict[str, Any] = {}
    for key in dict.fromkeys(key for attrs in found.values() for key in attrs):
        stated = {part: attrs[key] for part, attrs in found.items() if key in attrs}
        first, value = next(iter(stated.items()))
        spelled = _spelled(value)
        other = next((p for p in found if p not in stated or _spelled(stated[p]) != spelled), None)
        subject = f"The attribute {key!r} of {owner!r}"
        if key == "coordinates" and all(isinstance(each, str) for each in stated.values()):
            result[key] = " ".join(dict.fromkeys(" ".join(stated.values()).split()))
        elif rescaled and re.fullmatch(_RANGES, key):
            why = "the files store the values in different ways, so it would be false"
            notes.add(("left out", key), owner, f"{subject} is left out: {why}.")
        elif other is None:
            result[key] = value
        else:
            theirs = brief(plain(stated[other])) if other in stated else "absent"
            fact = (
                f"{subject} is {brief(plain(value))} in {first.file!r}, but {theirs} in "
                f"{other.file!r}."
            )
            if _is_of_one_part(key, list(stated.values())):
                outcome = "It is left out, as it would be false for the whole."
                notes.add(("left out", key), owner, f"{fact} {outcome}")
            else:
                notes.add(("kept", key), owner, f"{fact} The first is kept, for all the files.")
                result[key] = value
    return result


def _is_of_one_part(key: str, values: list[Any]) -> bool:
    if key == "time_coverage_start" and str(values[0]) == min(map(str, values)):
        return False
    return bool(re.fullmatch(f"{_RANGES}|{_EXTENTS}", key, re.I))


def _spelled(value: Any) -> str:
    """Text that is equal for equal values, NaN and arrays included."""
    return json.dumps(plain(value), sort_keys=True, default=repr)
