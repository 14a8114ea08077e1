"""`xr-backend bench`: how fast a user's own store reads, beside the ceiling and zarr-python."""

from xr_backend.cli.bench.command import add_arguments, run

__all__ = ["add_arguments", "run"]
