"""Times that files count in different units, or from different dates."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from xarray import Dataset, SerializationWarning, Variable
from xarray.coders import CFDatetimeCoder, CFTimedeltaCoder

from xr_backend.compat.xarray_conventions import decode_cf_variable, infer_datetime_units
from xr_backend.engine.members import bounds_names
from xr_backend.errors import MetadataError
from xr_backend.write.encode import clock
from xr_backend.write.encode.cf import PACKING
from xr_backend.write.encode.times import counted


def is_dated(variable: Variable) -> bool:
    return variable.dtype.kind == "M" or counted(variable.attrs) == "dates"


def is_duration(variable: Variable) -> bool:
    return variable.dtype.kind == "m" or counted(variable.attrs) == "timedeltas"


def calendar(variable: Variable) -> str:
    return clock.plain(variable.attrs.get("calendar", "standard"))


def decoded(name: str, found: list[tuple[str, Variable]]) -> list[Variable]:
    """The variable of each file as datetime64, or as cftime if any of them needs that."""
    results = [_decoded(name, file, variable, None) for file, variable in found]
    if not any(each.dtype.hasobject for each in results):
        return results  # datetime64[ns] holds only dates on which the Gregorian calendars agree
    first, expected = found[0][0], calendar(found[0][1])
    for file, variable in found:
        if calendar(variable) != expected:
            raise MetadataError(
                f"The variable {name!r} has the calendar {expected!r} in {first!r}, but "
                f"{calendar(variable)!r} in {file!r}. Bring the files to one calendar, with "
                "xarray's convert_calendar."
            )
    return [
        result if result.dtype.hasobject else _decoded(name, file, variable, True)
        for result, (file, variable) in zip(results, found, strict=True)
    ]


def share_units(variables: Mapping[str, Variable]) -> None:
    """Give decoded times and their bounds the same units, in which both are whole numbers."""
    for variable in variables.values():
        both = [variable, *(variables[n] for n in bounds_names([variable.attrs]) & set(variables))]
        if len(both) > 1 and all("calendar" in each.encoding for each in both):
            dates = np.concatenate([each.load().values.ravel() for each in both])
            for each in both:
                each.encoding |= {"units": infer_datetime_units(dates), "dtype": np.dtype("i8")}


def in_seconds(group: Dataset) -> Dataset:
    """A single step is counted in seconds, with its bounds, so that any other can follow it."""
    finer = {}
    for dim, variable in group.variables.items():
        unit, since, origin = str(variable.attrs.get("units")).partition(" since ")
        if variable.dims != (dim,) or variable.size != 1 or not since:
            continue
        names = {dim, *bounds_names([variable.attrs]) & group.variables.keys()}
        family = {name: group.variables[name] for name in names}
        if (factor := clock.STEPS.get(unit, 0) // clock.SECOND) > 1 and all(
            each.dtype.kind in "iu"
            and not each.attrs.keys() & set(PACKING)
            and each.attrs.get("units") in (None, variable.attrs["units"])
            for each in family.values()
        ):
            for name, each in family.items():
                units = {"units": f"seconds since {origin}"} if "units" in each.attrs else {}
                finer[name] = Variable(
                    each.dims, each.values.astype("i8") * factor, each.attrs | units
                )
    return group.assign(finer)


def _decoded(name: str, file: str, variable: Variable, use_cftime: Any) -> Variable:
    variable = variable.copy(deep=False)  # xarray takes the _FillValue out of what it is given
    if variable.ndim < 2 or (variable.ndim == 2 and variable.shape[1] == 2):
        variable = variable.compute()  # so that units can be chosen that suit the values
    try:
        with warnings.catch_warnings(action="ignore", category=SerializationWarning):
            coder = CFDatetimeCoder(use_cftime=use_cftime)
            result = decode_cf_variable(
                name, variable, decode_times=coder, decode_timedelta=CFTimedeltaCoder()
            )
            return result if result.chunks else result.compute()
    except (OverflowError, ValueError) as error:
        raise MetadataError(
            f"The files store {name!r} in different ways, and its times in {file!r} "
            f"({variable.attrs.get('units')!r}, calendar {calendar(variable)!r}) cannot be "
            "decoded. Give all the files the same units and calendar."
        ) from error
