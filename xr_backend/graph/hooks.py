"""What xarray and flox do to our arrays without asking their class."""

from __future__ import annotations

from xr_backend.compat import xarray_steps
from xr_backend.graph.recipes import groups, windows
from xr_backend.graph.recipes.base import RecipeArray
from xr_backend.graph.recipes.batching import batched


def install() -> None:
    xarray_steps.before_computing(RecipeArray, batched)
    xarray_steps.divert_windows(RecipeArray, windows.sliding, windows.trailing)
    xarray_steps.dispatch_products(RecipeArray)
    xarray_steps.divert_groups(RecipeArray, groups.grouped)
