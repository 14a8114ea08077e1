"""The GPU benchmark. `python -m benchmarks.gpu --help` gives its method."""
