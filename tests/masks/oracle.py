"""What apply_masks should give, by xarray's own arithmetic on NumPy."""

import numpy as np
import xarray as xr

import xr_backend as xb


def weighted(data, masks, roi=None, how="sum"):
    reduced = [dim for dim in data.dims if dim in masks.dims]
    data, masks = data.astype("f8"), masks.astype("f8")
    with np.errstate(invalid="ignore"):
        inside = data.where(masks != 0)
        if how in ("sum", "mean") or not inside.size:
            result = getattr(inside.weighted(masks), "sum" if how == "sum" else "mean")(reduced)
        else:
            result = getattr(inside, how)(reduced)
    return result if roi is None else result.where(roi)


def assert_agrees(actual, data, masks, roi=None, how="sum"):
    """Rounding may differ by a few units in the last place of the terms, which may cancel."""
    expected = weighted(data, masks, roi, how).transpose(*actual.dims)
    actual = xb.to_host(actual.compute(scheduler="synchronous"))
    assert actual.dtype == np.float64
    assert actual.shape == expected.shape
    finite = abs(data.astype("f8")).where(np.isfinite(data.astype("f8")), 0)
    scale = float(finite.max()) if data.size else 0
    terms = float(abs(masks).sum()) if how == "sum" else 1
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-13 * scale * terms)
    xr.testing.assert_identical(actual.coords.to_dataset(), expected.coords.to_dataset())


def check(lazy, data, masks, roi=None):
    for how in ("sum", "mean", "min", "max"):
        assert_agrees(xb.apply_masks(lazy, masks, roi=roi, how=how), data, masks, roi, how)
