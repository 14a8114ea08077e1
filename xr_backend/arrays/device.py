"""Reading into blocks that the host cannot write to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from xr_backend.arrays.selection import Selection

if TYPE_CHECKING:
    from xr_backend.arrays.source import Source


def read_to_device(source: Source, selection: Selection, width: int) -> Any:
    """The selection's result as one of the source's blocks, in any memory order."""
    return source.prototype.from_host(source.read_on_host(selection, width))
