"""Opening and joining what `xr-backend convert` copies."""
