"""The masks of `apply_masks`, from what users give for them."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from xr_backend.api.transfer import to_host
from xr_backend.masks.stack import Masks

_REGION = "region"


class Regions:
    """Masks that have been checked against the data, and computed."""

    def __init__(
        self, masks: Any, weights: Any, data: xr.DataArray | xr.Dataset, is_map: bool | None
    ) -> None:
        check_values("masks", masks, "biuf")
        self.reduced = {dim for dim in data.dims if dim in masks.dims}
        if not self.reduced:
            raise ValueError(
                f"masks, over {masks.dims}, shares no dimension with data, over "
                f"{tuple(data.dims)}. Give the dimensions to reduce the same names in both."
            )
        check_aligned("masks", masks, data)
        self.sizes = {dim: size for dim, size in masks.sizes.items() if dim not in self.reduced}
        self.coords = masks.coords.to_dataset().drop_dims(self.reduced, errors="ignore").coords
        self._values = xr.Variable(masks.dims, values_of(masks.variable))
        self._weights = None if weights is None else self._checked(weights, data)
        self._known: dict[tuple[Hashable, ...], tuple[Masks, dict[str, Any]]] = {}
        numbers = None
        if is_map or (is_map is None and not self.sizes and _is_map(self._values.data, masks)):
            numbers = _region_numbers(self._values.data, list(self.sizes))
        self._is_map = numbers is not None
        if numbers is not None:
            if _REGION in {*data.dims, *data.coords, *getattr(data, "data_vars", ())}:
                raise ValueError(
                    f"A map of regions gives a dimension {_REGION!r}, but data already has that "
                    f"name. Use data.rename({_REGION}=...) first."
                )
            places = np.where(
                np.isnan(self._values.data), -1, numbers.searchsorted(self._values.data)
            )
            self._values, self.sizes = self._values.copy(data=places), {_REGION: len(numbers)}
            self.coords = self.coords.assign({_REGION: numbers.astype(np.int64)})

    def along(self, reduced: tuple[Hashable, ...]) -> tuple[Masks, dict[str, Any]]:
        """With the reduced dimensions in this order, and room for what variables share of them."""
        if reduced not in self._known:
            count, values = math.prod(self.sizes.values()), self._values.transpose(..., *reduced)
            sizes = {dim: values.sizes[dim] for dim in reduced}
            stack = values.data.reshape(1 if self._is_map else count, *sizes.values())
            weights = None if self._weights is None else self._weights.set_dims(sizes).data[None]
            self._known[reduced] = Masks(stack, count, self._is_map, weights), {}
        return self._known[reduced]

    def _checked(self, weights: Any, data: xr.DataArray | xr.Dataset) -> xr.Variable:
        check_values("weights", weights, "biuf")
        if others := [dim for dim in weights.dims if dim not in self.reduced]:
            raise ValueError(
                f"weights is over {others}, but it may only be over dimensions that masks shares "
                "with data. Broadcast masks along those too, to reduce them."
            )
        check_aligned("weights", weights, data)
        if not np.isfinite(values := values_of(weights.variable).astype(float)).all():
            raise ValueError("weights holds NaN or an infinity. Use weights.fillna(0).")
        return xr.Variable(weights.dims, values)


def _is_map(values: NDArray[Any], masks: xr.DataArray) -> bool:
    """Whether they are region numbers, and not weights, which may not be NaN.

    regionmask's attributes outlive arithmetic, as in `(regions == 3) * 1.0`, so they cannot tell
    alone. Its name for a map does not outlive arithmetic with another array.
    """
    is_marked = str(masks.attrs.get("standard_name")) == _REGION
    outside = np.isnan(values)
    if values.dtype.kind != "f" or not (is_marked or outside.any()):
        return False
    numbers = np.unique(values[~outside])
    listed: Any = masks.attrs.get("flag_values")
    if not _are_whole(numbers):
        return False
    if np.isin(numbers, (0, 1)).all():
        return is_marked and bool(outside.any() or np.array_equal(numbers, np.ravel(listed)))
    return bool(
        outside.any() or masks.name == "mask" if listed is None else np.isin(numbers, listed).all()
    )


def _are_whole(numbers: NDArray[Any]) -> bool:
    return bool((abs(numbers.astype(float)) < 2**53).all() and not (numbers % 1).any())


def _region_numbers(values: NDArray[Any], others: list[Hashable]) -> NDArray[Any]:
    numbers = np.unique(values[~np.isnan(values)])
    if others or not _are_whole(numbers):
        raise ValueError(
            "With is_map=True, masks must hold whole numbers or NaN, over dimensions that data has."
        )
    return numbers


def is_real(array: xr.DataArray, kinds: str = "biuf") -> bool:
    return ("f" if array.dtype.name == "bfloat16" else array.dtype.kind) in kinds


def check_values(name: str, array: Any, kinds: str) -> None:
    if not isinstance(array, xr.DataArray):
        allowed = "a DataArray or a Dataset" if name == "data" else "a DataArray"
        raise TypeError(f"{name} must be {allowed}, not {type(array).__name__}.")
    if not is_real(array, kinds):
        wanted = "booleans" if kinds == "b" else "booleans or real numbers"
        raise TypeError(f"{name} must hold {wanted}, not {array.dtype}.")


def check_aligned(name: str, other: xr.DataArray, data: xr.DataArray | xr.Dataset) -> None:
    remedy = f"Select the same labels in both, or use {name}.reindex_like(data, fill_value=False)."
    try:
        xr.align(data, other, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(f"{name} and data do not align. {remedy} ({error})") from None
    for label, theirs in other.coords.variables.items():
        ours = data.coords.variables.get(label)
        if ours is None or label in data.xindexes or not (ours.ndim and theirs.ndim):
            continue
        if not ours.broadcast_equals(theirs):
            raise ValueError(f"{name} and data do not align: their coordinates {label!r} differ.")


def values_of(variable: xr.Variable) -> NDArray[Any]:
    values = np.asarray(to_host(variable.compute().data))
    return values.astype(np.float32) if values.dtype.name == "bfloat16" else values
