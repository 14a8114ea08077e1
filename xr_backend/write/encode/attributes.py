"""Attributes as they are stored."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from xr_backend.catalog.zarr.documents import Json, brief
from xr_backend.errors import MetadataError


def as_json(attrs: Mapping[Any, Any]) -> Json:
    """Attributes as plain JSON values."""
    result = {}
    for name, value in attrs.items():
        try:
            if not isinstance(name, str):
                raise TypeError
            result[name] = json.loads(json.dumps(value, default=_plain))
        except (TypeError, ValueError):
            raise MetadataError(
                f"The attribute {name!r} cannot be stored: {brief(value)}. Names must be strings, "
                "and values numbers, strings, or lists and dicts of those. Convert or remove it."
            ) from None
    return result


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM":
        return value.tolist()
    raise TypeError
