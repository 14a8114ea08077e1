"""Getting values from where they are to their shards: Dask graphs and rechunking."""
