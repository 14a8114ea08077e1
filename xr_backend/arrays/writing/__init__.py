"""Writing: values into shards, and changes to a store's hierarchy."""
