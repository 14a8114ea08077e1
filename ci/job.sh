#!/bin/sh
# Run one of CI's jobs by name.
set -eu
cd "$(dirname "$0")/.."
export CI=true  # GPU tests may not skip for want of a device

case "${1:-}" in
    newest) make test ;;
    lowest) make test LOWEST=1 ;;
    xarray) python3 ci/env.py test ci/xarray_suite/run.sh ;;
    install) python3 ci/env.py test python ci/install_check.py ;;
    demo) make demo ;;
    lint) make lint ;;
    *) echo "usage: $0 newest|lowest|xarray|install|demo|lint" >&2; exit 2 ;;
esac
