"""CF encoding: the attributes that a variable is stored with, and how its values get that way."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from xarray import Variable

from xr_backend.codecs import dtypes
from xr_backend.compat.xarray_conventions import CF_RELATED_DATA, ensure_not_multiindex
from xr_backend.engine.members import bounds_names
from xr_backend.errors import MetadataError, UnsupportedError
from xr_backend.write.encode import marks, text, times, undecoded
from xr_backend.write.encode.packing import PACKING, SCALING, Pack, is_numeric, pack_for
from xr_backend.write.encode.times import is_time

KEYS = {*PACKING, *times.KEYS, *CF_RELATED_DATA, "dtype", "char_dim_name"}

# In an encoding that the user did not name in `encoding=`: where it is from.
ORIGIN, FILE, VARIABLE = "origin", "file", "variable"
_BOUNDED = "bounded_timing"  # in the encoding of undecoded bounds: the units of their times


class Encoded(NamedTuple):
    variable: Variable  # with the attributes to store, and values that are ready for `pack`
    pack: Pack
    fill: Any  # the stored value that reads as missing, if there is one


def encode_new(name: str, variable: Variable) -> Encoded:
    """By the variable's own `encoding`."""
    ensure_not_multiindex(variable, name=name)
    wanted = variable.encoding.get("dtype")
    wanted = None if wanted is None or np.dtype(wanted).kind in "mM" else np.dtype(wanted)
    flags = enum_flags(variable.dtype) or enum_flags(wanted)
    variable = _prepared(variable, wanted)
    attrs, encoding = variable.attrs, variable.encoding
    if attrs.keys().isdisjoint(flags):
        attrs.update(flags)
    for key in CF_RELATED_DATA:
        if encoding.get(key) is not None:
            attrs.setdefault(key, encoding[key])
    timed = is_time(variable)
    if not timed and variable.dtype.kind in text.KINDS:
        return Encoded(*text.encode_new(variable, wanted))
    if not timed and not is_numeric(variable.dtype):
        attrs.pop("_FillValue", None)
        dtype = dtypes.native(variable.dtype)
        return Encoded(variable, Pack(dtype, dtype), None)

    wanted = dtypes.native(wanted) if wanted is not None and is_numeric(wanted) else None
    applied = [key for key in PACKING if encoding.get(key) is not None]
    if both := [key for key in applied if key in attrs]:
        raise MetadataError(f"{both[0]} is in both attrs and encoding. Remove it from one.")
    origin = encoding.get(ORIGIN)
    if timed:
        encoding["dtype"] = wanted
        variable, pack = times.encode_new(name, variable, named=not origin, read=origin == FILE)
        return _described(variable, pack)

    dtype = dtypes.native(variable.dtype) if wanted is None else wanted
    attrs.update({key: encoding[key] for key in applied})
    if origin != FILE:  # else they are those of times from which these numbers were computed
        attrs.update({k: v for k, v in timing(encoding).items() if v is not None} | attrs)
    _suit_reader(attrs, dtype, applied)
    if _declares_gaps(variable) and not any(key in applied for key in SCALING):
        applied = [key for key in applied if key not in marks.KEYS]
    return _described(variable, _pack(variable, dtype, attrs, applied, exact=bool(origin)))


def encode_like(name: str, variable: Variable, dtype: np.dtype, attrs: Mapping) -> Encoded:
    """As an array of this type with these attributes is stored, whatever `encoding` says."""
    variable = _prepared(variable, dtype)
    raw = undecoded.is_packed(variable)
    if raw and dtype.kind not in "mMV":
        undecoded.check_packing(variable, dtype, attrs)
    applied = [] if raw else [key for key in PACKING if attrs.get(key) is not None]
    if not variable.size:
        pack = Pack(dtype, dtype)
    elif is_time(variable):
        variable, pack = times.encode_like(name, variable, dtype, attrs, applied)
    elif variable.dtype.kind in text.KINDS and dtype.kind in text.KINDS:
        variable, pack = text.encode_like(variable, dtype, attrs, raw=raw)
    elif is_numeric(variable.dtype) and is_numeric(dtype):
        notes = variable.encoding
        own = {**(timing(notes) if notes.get(ORIGIN) != FILE else {}), **notes.get(_BOUNDED, {})}
        undecoded.check_timing(variable, own | variable.attrs, attrs)
        if _declares_gaps(variable) and not any(key in applied for key in SCALING):
            declared = marks.held(notes, dtype)
            applied = [
                key
                for key in applied
                if key not in marks.KEYS or not set(marks.held(attrs, dtype, [key])) <= {*declared}
            ]
        pack = _pack(variable, dtype, attrs, applied, exact=True)
    elif variable.dtype.kind == dtype.kind == "V" and variable.dtype.names == dtype.names:
        pack = Pack(dtype, dtype)
    else:
        raise MetadataError(
            f"Values of {variable.dtype} cannot go into an array of {dtype}. Convert them with "
            "astype, or save them under another name."
        )
    variable.attrs, variable.encoding = dict(attrs), {}
    return Encoded(variable, pack, marks.fill(attrs, dtype) if is_numeric(dtype) else None)


def timing(notes: Mapping[Any, Any]) -> dict[str, Any]:
    """The units and calendar among these attributes, or in this encoding."""
    return {key: notes[key] for key in times.KEYS if key in notes}


def lend_to_bounds(variables: Mapping[Any, Variable]) -> None:
    """CF has bounds in the units of their times. This notes those in the bounds' encoding."""
    for variable in variables.values():
        for name in bounds_names([variable.attrs, variable.encoding]) & variables.keys():
            bounds, lent = variables[name], timing(variable.encoding)
            if not is_time(bounds):
                if times.counted(variable.attrs):
                    bounds.encoding = bounds.encoding | {_BOUNDED: timing(variable.attrs)}
            elif "units" in lent and "units" not in bounds.encoding:
                bounds.encoding = lent | bounds.encoding | {ORIGIN: variable.encoding.get(ORIGIN)}
            elif "units" in lent:
                bounds.encoding = lent | bounds.encoding


def _prepared(variable: Variable, stored: np.dtype | None) -> Variable:
    """A copy of one of NumPy's types. Numbers are not touched."""
    variable = variable.to_base_variable().copy(deep=False)
    if not isinstance(variable.dtype, np.dtype):  # one of pandas' own
        if getattr(variable.dtype, "tz", None) is not None:
            raise UnsupportedError(
                f"Zarr cannot store the time zone of {variable.dtype}. Remove it with "
                "tz_convert(None), which gives UTC."
            )
        variable = variable.copy(deep=False, data=np.asarray(variable.data))
    if not is_time(variable):
        variable = text.without_objects(variable, stored)
    for notes in (variable.attrs, variable.encoding):
        # The fill_value of a Zarr v2 array of times, which xarray does not take for a gap.
        if isinstance(notes.get("_FillValue"), np.datetime64 | np.timedelta64):
            del notes["_FillValue"]
    return variable


def enum_flags(dtype: Any) -> dict[str, Any]:
    """The members of a NetCDF enum, as CF describes them."""
    members = (getattr(dtype, "metadata", None) or {}).get("enum")
    if not members:
        return {}
    names = sorted(members, key=members.get)
    return {
        "flag_values": [int(members[name]) for name in names],
        "flag_meanings": " ".join("_".join(name.split()) for name in names),
    }


def _declares_gaps(variable: Variable) -> bool:
    """Integers have no NaN, so a mark that the user gives them means "missing" in them too."""
    return variable.dtype.kind in "iu" and variable.encoding.get(ORIGIN) != FILE


def _pack(
    variable: Variable, dtype: np.dtype, attrs: Mapping, applied: list[str], *, exact: bool
) -> Pack:
    given = dtypes.native(variable.dtype)
    recasts_times = times.counted(attrs) and given != dtype
    return pack_for(given, dtype, attrs, applied, exact=exact, slack=0 if recasts_times else None)


def _suit_reader(attrs: dict[Any, Any], dtype: np.dtype, applied: list[str]) -> None:
    """Spell the packing so that xarray undoes it."""
    # It unpacks in the type of scale_factor, and an integer holds no fraction and no NaN.
    is_whole = "scale_factor" in applied and np.asarray(attrs["scale_factor"]).dtype.kind in "iu"
    if is_whole and (dtype.kind not in "iu" or marks.listed(attrs)):
        attrs["scale_factor"] = np.asarray(attrs["scale_factor"], float).tolist()
    if "missing_value" in applied and dtype.kind == "f":
        rounded = [float(mark) for mark in marks.held(attrs, dtype, ["missing_value"])]
        if rounded and rounded != marks.listed(attrs, ["missing_value"]):
            attrs["missing_value"] = rounded if np.ndim(attrs["missing_value"]) else rounded[0]


def _described(variable: Variable, pack: Pack) -> Encoded:
    attrs, fill = variable.attrs, marks.fill(variable.attrs, pack.dtype)
    if attrs.pop("_FillValue", None) is not None and fill is not None:
        attrs["_FillValue"] = marks.fill_attribute(fill, attrs)
    elif pack.dtype.kind == "f" and "_FillValue" not in variable.encoding:
        attrs["_FillValue"] = marks.fill_attribute(np.nan, attrs)
    return Encoded(variable, pack, fill)
