#!/bin/sh
# Run every checker, even after one has failed. `make lint` provides them.
status=0
ruff check || status=1
ruff format --check || status=1
mypy || status=1
lint-imports --no-logo || status=1
exit $status
