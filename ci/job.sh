#!/bin/sh
# Run one of CI's jobs by name.
set -eu
cd "$(dirname "$0")/.."
export CI=true  # GPU tests may not skip for want of a device

case "${1:-}" in
    newest) make test ARGS="-n 2" ;;
    lowest)  # a sample of each test's cases, and not the slowest files, such as the examples'
        make test LOWEST=1 ARGS="--cases 3 \
            --ignore tests/test_demo.py --ignore tests/gpu/test_example.py \
            --ignore tests/graph/test_large_cluster_jobs.py --ignore tests/write/test_model.py" ;;
    numpy)  # reads without the kernels, as where there is no compiler
        DASK_XR_BACKEND__KERNELS=numpy make test ARGS="--cases 6 tests/test_corpus.py \
            tests/engine tests/faults tests/read tests/masks tests/gpu/test_reads.py \
            tests/gpu/test_codecs.py tests/graph/test_reductions.py" ;;
    sanitize) python3 ci/env.py test python ci/sanitize.py --cases 30 ;;
    xarray) python3 ci/env.py test ci/xarray_suite/run.sh ;;
    install) python3 ci/env.py test python ci/install_check.py ;;
    bundle) python3 ci/env.py test python ci/bundle_check.py ;;
    demo) make demo ;;
    lint) make lint ;;
    *) echo "usage: $0 newest|lowest|numpy|sanitize|xarray|install|bundle|demo|lint" >&2; exit 2 ;;
esac
