"""Saving xarray's objects."""
