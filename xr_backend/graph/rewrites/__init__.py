"""Improving a graph's reads when Dask culls it, which is when all of their uses are known."""
