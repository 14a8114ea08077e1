"""What bytes mean: metadata, data types, grids, codecs and shard indexes. No I/O."""
