"""The `xr-backend` command."""
