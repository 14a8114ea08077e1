#!/bin/sh
# Run the Zarr and NetCDF tests in xarray's wheel with their reads sent to us. Arguments go to pytest:
#   python3 ci/env.py test ci/xarray_suite/run.sh -k TestZarrDirectoryStore
set -eu
PYTHONPATH=$(cd "$(dirname "$0")" && pwd)
export PYTHONPATH

# An empty folder, so that this project's pytest settings do not apply.
empty=$(mktemp -d)
trap 'rm -rf "$empty"' EXIT
cd "$empty"
python -m pytest -p redirect_reads -p no:cacheprovider -q --timeout 300 --disable-warnings \
    --tb short -o asyncio_default_fixture_loop_scope=function \
    --pyargs xarray.tests.backends.test_zarr xarray.tests.backends.test_netCDF4 \
    xarray.tests.backends.test_api xarray.tests.backends.test_datatree "$@"
