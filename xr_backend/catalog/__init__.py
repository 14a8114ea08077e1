"""From a store's metadata to what each array is, and where its chunks lie."""
