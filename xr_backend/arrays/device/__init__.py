"""Reading into blocks that the host cannot write to."""

from xr_backend.arrays.device.read import read_tiles, read_to_device
from xr_backend.arrays.device.values import Values

__all__ = ["Values", "read_tiles", "read_to_device"]
