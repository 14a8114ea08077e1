"""The xarray side: the entry point, variables and their encoding."""
