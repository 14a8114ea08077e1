"""The tests of xarray's that xr_backend must fail, each with the reason.

A test belongs here only if it asserts zarr-python's internals, or a fault of engine="zarr" that we
do not copy. Patterns match "Class.test[parameters]", and * stands for any text. A listed test
that passes fails the run, so that the list stays true.
"""

EXPECTED_FAILURES: dict[str, str] = {}
