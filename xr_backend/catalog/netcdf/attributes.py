"""Attributes, in the types that netCDF4 gives them."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray


def text(name: str, stored: bytes) -> str | bytes:
    """The `_FillValue` of characters is one of them, and no text."""
    return stored if name == "_FillValue" else decoded(stored).replace("\0", "")


def decoded(stored: bytes) -> str:
    return stored.decode(errors="replace")


def numbers(values: NDArray[Any]) -> Any:
    native = values.astype(values.dtype.newbyteorder("="))
    return native.ravel()[0] if native.size == 1 else native
