"""Dask graphs of sums under masks.

Both ways to build one give *totals*: an array of `(*kept dims, regions, 2)`, whose last axis holds
the planes of a fold.
"""
