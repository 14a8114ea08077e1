"""What one open was asked for."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

from xr_backend.errors import UnsupportedError
from xr_backend.memory.prototype import Prototype
from xr_backend.memory.resolve import resolve_prototype
from xr_backend.runtime.options import Options

_DECODERS = {
    "mask_and_scale": True,
    "decode_times": True,
    "concat_characters": True,
    "decode_coords": True,
    "use_cftime": None,
    "decode_timedelta": None,
}
_OPTIONS = ("prototype", "unpack_dtype", "missing_chunks", "io", "chunk_cache", "decompress")


@dataclass(frozen=True)
class OpenRequest:
    options: Options
    prototype: Prototype
    decoders: Mapping[str, Any]  # keywords for xarray's CF decoding
    variables: tuple[str, ...] | None
    drop_variables: frozenset[str]
    chunks: Any  # as given to xarray, which applies it once the engine has returned
    indexes: bool  # whether xarray will then load the dimension coordinates
    group: str | None = None
    consolidated: bool | None = None
    storage_options: dict[str, Any] | None = None
    zarr_format: int | None = None
    use_zarr_fill_value_as_mask: bool | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> OpenRequest:
        rest, caller = dict(keywords), _xarray_arguments()
        _check_mode(rest.pop("mode", "r"))
        options = Options.resolve(**{name: rest.pop(name, None) for name in _OPTIONS})
        decoders = {name: rest.pop(name, default) for name, default in _DECODERS.items()}
        if caller.get("decode_cf") is False:  # open_groups forgets to pass this on
            decoders = dict.fromkeys(_DECODERS, False)
        variables = rest.pop("variables", None)
        return cls(
            options=options,
            prototype=resolve_prototype(options.prototype),
            decoders=decoders,
            variables=None if variables is None else _names(variables),
            drop_variables=frozenset(_names(rest.pop("drop_variables", None))),
            chunks=caller.get("chunks", {}),
            indexes=caller.get("create_default_indexes", True),
            **rest,
        )


def _names(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return () if given is None else (given,) if isinstance(given, str) else tuple(given)


def _check_mode(mode: str | None) -> None:
    if mode == "w-":
        raise FileExistsError("mode='w-' asks for a new store. To read one, leave mode out.")
    if mode not in (None, "r", "r+", "a", "a-"):
        raise UnsupportedError(
            f"Opening never changes a store, so mode={mode!r} is refused. To read, leave mode "
            "out; to write, use to_zarr."
        )


def _xarray_arguments() -> Mapping[str, Any]:
    """The arguments of the xarray function that called the engine, or none if none did.

    xarray does not tell an engine what it will do with its result. Knowing saves reads, and values
    are right without it.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        in_api = frame.f_globals.get("__name__") == "xarray.backends.api"
        if in_api and frame.f_code.co_name in ("open_dataset", "open_datatree", "open_groups"):
            return frame.f_locals
        frame = frame.f_back
    return {}
