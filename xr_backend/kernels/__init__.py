"""Compiled code that decodes, transforms and places a tile, without the GIL. See `kernels.h`."""
