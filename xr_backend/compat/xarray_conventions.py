"""xarray's CF conventions, one variable at a time.

Its public functions take whole datasets, and load or index their coordinates. Each name can go
from here when `xarray.coders` exports it, or its equal.
https://github.com/pydata/xarray/blob/main/xarray/conventions.py
https://github.com/pydata/xarray/tree/main/xarray/coding
"""

from __future__ import annotations

from xarray.coding.times import infer_datetime_units, infer_timedelta_units
from xarray.coding.variables import CFScaleOffsetCoder
from xarray.conventions import (
    CF_RELATED_DATA,
    decode_cf_variable,
    decode_cf_variables,
    encode_dataset_coordinates,
    ensure_not_multiindex,
)
from xarray.core.common import contains_cftime_datetimes

__all__ = [
    "CF_RELATED_DATA",
    "CFScaleOffsetCoder",
    "contains_cftime_datetimes",
    "decode_cf_variable",
    "decode_cf_variables",
    "encode_dataset_coordinates",
    "ensure_not_multiindex",
    "infer_datetime_units",
    "infer_timedelta_units",
]
