"""Zarr's metadata, v2 and v3."""
