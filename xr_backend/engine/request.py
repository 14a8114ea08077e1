"""What one open was asked for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from xr_backend.compat import xarray_opening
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
_OPTIONS = (
    "prototype",
    "unpack_dtype",
    "missing_chunks",
    "io",
    "chunk_cache",
    "decompress",
    "extra_codecs",
    "external_files",
)


@dataclass(frozen=True)
class OpenRequest:
    options: Options
    prototype: Prototype
    decoders: Mapping[str, Any]  # keywords for xarray's CF decoding
    variables: tuple[str, ...] | None
    drop_variables: frozenset[str]
    will_index: bool  # xarray is known to load the dimension coordinates next: only spares reads
    group: str | None = None
    consolidated: bool | None = None
    storage_options: dict[str, Any] | None = None
    zarr_format: int | None = None
    use_zarr_fill_value_as_mask: bool | None = None
    auto_complex: bool | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> OpenRequest:
        rest = dict(keywords)
        _check_mode(rest.pop("mode", "r"))
        rest.pop("lock", None)
        if not isinstance(group := rest.get("group") or "", str):
            raise ValueError(f"group must be a string, such as 'a/b', not {group!r}.")
        options = Options.resolve(**{name: rest.pop(name, None) for name in _OPTIONS})
        decoders = {name: rest.pop(name, default) for name, default in _DECODERS.items()}
        if xarray_opening.dropped_decode_cf():
            decoders = dict.fromkeys(_DECODERS, False)
        variables = rest.pop("variables", None)
        return cls(
            options=options,
            prototype=resolve_prototype(options.prototype),
            decoders=decoders,
            variables=None if variables is None else _names(variables),
            drop_variables=frozenset(_names(rest.pop("drop_variables", None))),
            will_index=xarray_opening.will_index(),
            **rest,
        )

    def masks_and_scales(self, name: str) -> bool:
        asked = self.decoders["mask_and_scale"]
        return bool(asked.get(name, True) if isinstance(asked, Mapping) else asked)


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
