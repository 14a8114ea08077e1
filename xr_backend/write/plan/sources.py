"""Whether a lazy variable is just a stored array, so that writing it there can be skipped."""

from __future__ import annotations

from typing import Any

from xarray import Variable

from xr_backend.compat.xarray_engines import was_just_opened
from xr_backend.compat.xarray_variables import data_of
from xr_backend.engine.lazy import unwrapped
from xr_backend.engine.places import places_read
from xr_backend.graph.recipes.stored import layer_of
from xr_backend.graph.source_view import SourceView


def is_unchanged(variable: Variable, where: str) -> bool:
    """Whether it is all of the array at this place, just as it was opened."""
    data = data_of(variable)
    if places_read(variable) != {where}:
        return False
    if (layer := layer_of(data)) is not None:
        view: Any = layer.view if isinstance(layer.view, SourceView) else None
    elif variable.chunks is not None:
        return was_just_opened(data)
    else:
        view = unwrapped(data)
    if view is None or view.source.array.options.missing_chunks == "nan":  # holes read otherwise
        return False
    return bool(view.selection.is_whole(view.source.shape))
