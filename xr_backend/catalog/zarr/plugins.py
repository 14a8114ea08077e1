"""Finding the codecs of other packages. One is imported only if the user has named it."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from xr_backend.catalog.zarr import documents as d
from xr_backend.codecs.extra import Plugin
from xr_backend.errors import UnsupportedError

_RUNS_CODE = re.compile(r"pickle|(?<![a-z])(dill|joblib|marshal)(?![a-z])", re.IGNORECASE)


def runs_code(name: str) -> bool:
    return bool(_RUNS_CODE.search(name))


def refusal(name: str) -> UnsupportedError:
    """For a codec that is not ours, and that the user has not named or may not name."""
    if runs_code(name):
        return _unsafe(name)
    return UnsupportedError(
        f"The codec {d.brief(name)} is not supported. If a package that you trust registers it "
        f"with numcodecs, open with extra_codecs=[{d.brief(name)}], or give a command "
        "--extra-codecs. Such an array can be read, but not written to."
    )


def is_named(name: str, named: Collection[str]) -> bool:
    return any(_id(name) == _id(each) for each in named)


def load(name: str, config: d.Json, named: Collection[str]) -> Plugin:
    """The codec that numcodecs has under this id, if it is among those `named`."""
    name, settings = _id(name), {key: value for key, value in config.items() if key != "id"}
    if runs_code(name) or not is_named(name, named):
        raise refusal(name)
    for key, value in _settings(settings):
        if value and (runs_code(key) or (isinstance(value, str) and runs_code(value))):
            raise _unsafe(name)
        if key == "id" and isinstance(value, str):
            _check_inner(value, named)
    try:
        return Plugin.of(name, json.dumps(settings), _registered(name))
    except UnsupportedError:
        raise
    except Exception as error:
        raise UnsupportedError(
            f"The codec {d.brief(name)} cannot be set up with {d.brief(settings)}: "
            f"{d.brief(str(error))}. Install a release of its package that takes these settings."
        ) from error


def zarr_only(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"The codec {d.brief(name)} is not supported, and extra_codecs= takes only the codecs of "
        "numcodecs, which Zarr v3 names 'numcodecs.<id>'. If a package adds it to zarr-python, "
        "open the array with engine='zarr'."
    )


def _id(name: str) -> str:
    return name.removeprefix("numcodecs.")


def _registered(name: str) -> Any:
    from numcodecs import registry

    if (kind := registry.codec_registry.get(name)) is None:
        if name not in registry.entries:
            raise UnsupportedError(
                f"No codec {d.brief(name)} is registered with numcodecs. Install the package that "
                "has it and, if that does not register it by itself, do so before opening."
            )
        try:
            kind = registry.entries[name].load()
        except ImportError as error:
            raise UnsupportedError(
                f"The package of the codec {d.brief(name)} does not import ({error}). Repair it."
            ) from error
    # Under another name, or as a base class, it is the same codec.
    ids = (getattr(base, "codec_id", None) for base in getattr(kind, "__mro__", [kind]))
    if any(runs_code(str(each)) for each in ids):
        raise _unsafe(name)
    return kind


def _check_inner(name: str, named: Collection[str]) -> None:
    """A codec that wraps others would have numcodecs load whichever its settings name."""
    from numcodecs import registry

    if name in registry.codec_registry or name in registry.entries:
        package = getattr(registry.codec_registry.get(name), "__module__", "").partition(".")[0]
        if package != "numcodecs" and not is_named(name, named):
            raise refusal(name)
        _registered(name)


def _settings(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every plain value in a configuration, at any depth, with the key that it is under."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _settings(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _settings(inner, key)
    else:
        yield key, value


def _unsafe(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"The codec {d.brief(name)} can run any code that the store holds, as pickle does, so "
        "xr_backend never reads it, even with extra_codecs=. Leave the variable out with "
        "drop_variables=."
    )
