"""The Dask side: layers, selections and names."""
