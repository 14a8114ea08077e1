"""CF encoding: the attributes that a variable is stored with, and how its values get that way."""

from __future__ import annotations

import base64
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from xarray import Variable, conventions
from xarray.backends.common import ensure_dtype_not_object
from xarray.coders import CFDatetimeCoder, CFTimedeltaCoder
from xarray.coding import strings
from xarray.core.common import contains_cftime_datetimes

from xr_backend.errors import MetadataError, UnsupportedError
from xr_backend.format import dtypes
from xr_backend.write.encode.packing import Pack

_MASKING = ("_FillValue", "missing_value")
_SCALING = ("scale_factor", "add_offset")
PACKING = (*_MASKING, *_SCALING, "_Unsigned")
_TIMING = ("units", "calendar")
KEYS = {*PACKING, *_TIMING, *conventions.CF_RELATED_DATA, "dtype"}


class Encoded(NamedTuple):
    variable: Variable  # with the attributes to store, and values that are ready for `pack`
    pack: Pack
    fill: Any  # the stored value that reads as missing, if there is one


def encode_new(name: str, variable: Variable) -> Encoded:
    """By the variable's own `encoding`."""
    conventions.ensure_not_multiindex(variable, name=name)
    variable, timed = variable.to_base_variable().copy(deep=False), is_time(variable)
    encoding = variable.encoding
    wanted = None if encoding.get("dtype") is None else np.dtype(encoding["dtype"])
    if wanted is None or wanted.kind in "mM":
        wanted = None
        encoding.pop("dtype", None)
    variable = _as_storable(name, variable)
    attrs, encoding, dtype = variable.attrs, variable.encoding, variable.dtype
    numeric = dtypes.kind(dtype) in "biufc"
    if wanted is not None and numeric and dtypes.kind(wanted) in "biufc":
        dtype = wanted
    elif wanted is not None and dtype.kind == "U" and (wanted.kind == "T" or not wanted.itemsize):
        dtype = dtypes.STRING
    dtype = dtypes.native(dtype)

    moved = [k for k in (*PACKING, *_TIMING) if numeric and encoding.get(k) is not None]
    for key in (*moved, *(k for k in conventions.CF_RELATED_DATA if encoding.get(k) is not None)):
        if key in attrs and key in PACKING:
            raise MetadataError(f"{key} is in both attrs and encoding. Remove it from one.")
        attrs.setdefault(key, encoding[key])
    encoded = _with_pack(variable, dtype, moved, timed)
    if attrs.pop("_FillValue", None) is not None and encoded.fill is not None:
        attrs["_FillValue"] = _fill_attribute(encoded.fill, dtype)
    elif dtype.kind == "f" and "_FillValue" not in encoding:
        attrs["_FillValue"] = _fill_attribute(np.nan, dtype)
    return encoded


def encode_like(name: str, variable: Variable, dtype: np.dtype, attrs: Mapping) -> Encoded:
    """As an array of this type with these attributes is stored, whatever `encoding` says."""
    variable, timed = variable.to_base_variable().copy(deep=False), is_time(variable)
    raw = [key for key in PACKING if key in variable.attrs]  # it was never decoded
    if not timed and "since" in str(variable.attrs.get("units")):
        raw += [key for key in _TIMING if key in variable.attrs]
    for key in raw:
        ours, theirs = variable.attrs[key], attrs.get(key, "none")
        if not (np.array_equal(ours, theirs) or (_is_nan(ours) and dtype.kind == "f")):
            raise MetadataError(
                f"The values are encoded with {key}={ours!r}, but the stored array has "
                f"{theirs!r}. Decode them first, with xarray.decode_cf."
            )
    decoded = [key for key in PACKING if key not in raw and attrs.get(key) is not None]
    variable.attrs = {}
    variable.encoding = {key: attrs[key] for key in decoded} | {"dtype": dtype}
    if timed and dtype.kind not in "mM":
        variable = _in_stored_units(name, variable, attrs)
    elif not timed:
        variable = _as_storable(name, variable)
    if (dtype.kind in "OSUT") != (variable.dtype.kind in "OSUT"):
        raise MetadataError(f"Values of {variable.dtype} cannot go into an array of {dtype}.")
    variable.attrs = dict(attrs)
    encoded = _with_pack(variable, dtype, decoded, timed)
    return encoded._replace(pack=replace(encoded.pack, exact=True))


def is_time(variable: Variable) -> bool:
    return variable.dtype.kind in "mM" or contains_cftime_datetimes(variable)


def timing(notes: Mapping[Any, Any]) -> dict[str, Any]:
    """The units and calendar among these attributes, or in this encoding."""
    return {key: notes[key] for key in _TIMING if key in notes}


def _as_storable(name: str, variable: Variable) -> Variable:
    """Times become numbers, and objects become strings or numbers. Numbers are not touched."""
    if not isinstance(variable.dtype, np.dtype):  # one of pandas' own
        variable = variable.copy(data=np.asarray(variable.data))
    prescribed = [key for key in ("units", "dtype") if key in variable.encoding]
    if variable.chunks and len(prescribed) == 1 and is_time(variable):
        variable = variable.compute()  # xarray chooses the other from the values
    for coder in (CFDatetimeCoder(), CFTimedeltaCoder()):
        variable = coder.encode(variable, name=name)
    if variable.dtype.kind != "O":
        return variable
    variable = variable.compute()
    if not variable.size:
        return variable.copy(data=variable.values.astype(dtypes.STRING))
    variable = ensure_dtype_not_object(variable, name=name)
    if variable.dtype.kind == "O":
        kind = dtypes.STRING if strings.is_unicode_dtype(variable.dtype) else np.bytes_
        variable = variable.copy(data=variable.values.astype(kind))
    return variable


def _in_stored_units(name: str, variable: Variable, attrs: Mapping[str, Any]) -> Variable:
    if "units" not in attrs:
        raise MetadataError("The values are times, but the stored array has no units.")
    variable.encoding |= timing(attrs)
    if variable.chunks is not None:
        return _as_storable(name, variable)
    # xarray would choose finer units for times in memory. Those of a Dask array it must keep.
    try:
        return _as_storable(name, variable.chunk()).compute(scheduler="synchronous")
    except ValueError as error:
        raise UnsupportedError(
            f"The times cannot be stored as {variable.encoding['dtype']} in the array's units, "
            f"{attrs['units']!r}. Write the store again with finer units in its encoding."
        ) from error


def _with_pack(variable: Variable, dtype: np.dtype, applied: list[str], timed: bool) -> Encoded:
    """Of the variable's attributes, those that are `applied` are yet to be done to its values."""
    attrs, meant = variable.attrs, dtype
    if dtype.kind in "iu" and "_Unsigned" in applied:
        sign = {"true": "u", "false": "i"}.get(str(attrs["_Unsigned"]).lower(), dtype.kind)
        meant = np.dtype(f"{sign}{dtype.itemsize}")
    fill = _fill(attrs, dtype)
    scaling = {key: attrs[key] for key in _SCALING if key in applied}
    masked = [key for key in _MASKING if key in applied]
    if scaling and masked:  # xarray then scales in the values' own type
        scaling["_FillValue"] = fill
    replaces = fill is not None and not _is_nan(fill) and (masked or dtype.kind in "biu")
    pack = Pack(dtype, meant, fill.view(meant) if replaces else None, scaling, timed)
    return Encoded(variable, pack, fill)


def _fill(attrs: Mapping[str, Any], dtype: np.dtype) -> Any:
    """The first value that marks what is missing and that the type can hold."""
    if dtypes.kind(dtype) not in "biufc":
        return None
    either_sign = dtype.kind in "iu" and "_Unsigned" in attrs
    types = [np.dtype(f"{sign}{dtype.itemsize}") for sign in "iu"] if either_sign else [dtype]
    for key in _MASKING:
        for value in np.ravel(attrs[key]).tolist() if attrs.get(key) is not None else ():
            for each in types:
                with suppress(ArithmeticError, TypeError, ValueError), np.errstate(over="raise"):
                    fill = np.array(value, each)
                    if dtypes.kind(dtype) in "fc" or fill == value:
                        return fill.view(dtype)[()]
            if key == "_FillValue" and not _is_nan(value):
                raise MetadataError(f"The _FillValue {value!r} does not fit {dtype}. Change one.")
    return None


def _is_nan(value: Any) -> bool:
    return bool(np.all(value != value))


def _fill_attribute(fill: Any, dtype: np.dtype) -> Any:
    """As xarray spells it in Zarr v3."""

    def double(number: Any) -> str:
        return base64.b64encode(struct.pack("<d", float(number))).decode()

    if dtype.kind == "c":
        return [double(fill.real), double(fill.imag)]
    return double(fill) if dtypes.kind(dtype) == "f" else fill.item()
