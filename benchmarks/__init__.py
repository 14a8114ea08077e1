"""Time xr_backend beside other readers: `make bench ARGS=--help`."""
