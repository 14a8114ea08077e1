"""The tests of xarray's that xr_backend must fail, each with the reason.

A test belongs here only if it asserts another engine's internals, or a fault or needless refusal
that we do not copy. Patterns match "Class.test[parameters]", and * stands for any text.
A listed test that passes fails the run, so that the list stays true.
"""

COUNTS_CALLS = "counts calls to zarr-python's getitem methods, and we read without zarr-python"
WANTS_CODEC_OBJECTS = "wants zarr-python's codec classes in .encoding, where we put plain dicts"
WANTS_REFUSAL = "wants an array without dimension names refused, and we generate names"
WANTS_XARRAYS_GRAPH = "wants the names and nodes of xarray's own Dask graph, and we build ours"
WANTS_NO_FILE_OBJECTS = "wants a file object refused, and we read it"

EXPECTED_FAILURES = {
    "test_raises_key_error_on_invalid_zarr_store[*]": WANTS_REFUSAL,
    "TestZarrDictStore.test_async_load_multiple_variables[*]": COUNTS_CALLS,
    "TestZarrDictStore.test_concurrent_load_multiple_objects[*]": COUNTS_CALLS,
    "TestZarrDictStore.test_indexing[*]": COUNTS_CALLS,
    "TestZarr*.test_compressor_encoding[3]": WANTS_CODEC_OBJECTS,
    "TestZarrDatatreeIO.test_zarr_encoding[zarr_format=3]": WANTS_CODEC_OBJECTS,
    "TestDask.test_deterministic_names": WANTS_XARRAYS_GRAPH,
    "TestDask.test_inline_array": WANTS_XARRAYS_GRAPH,
    "test_open_dataset_from_path_names": WANTS_XARRAYS_GRAPH,
    "TestGenericNetCDFData.test_engine": WANTS_NO_FILE_OBJECTS,
}
