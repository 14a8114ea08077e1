"""Reductions in one pass over packed values, on the host and on a GPU."""
