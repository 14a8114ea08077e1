"""Dask graphs of sums under masks.

Both ways to build one give *totals*: an array of `(*kept dims, regions, depth)`, whose last axis
holds the weighted sum and, if its length is 2, the weight of the valid cells.
"""
