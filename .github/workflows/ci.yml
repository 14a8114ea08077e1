name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  job:
    name: ${{ matrix.job }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        job: [newest, lowest, numpy, sanitize, xarray, install, bundle, demo, lint]
    env:
      PYTHON: python
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # the install check clones this checkout
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.job == 'lowest' && '3.11' || '3.13' }}
      - run: ci/job.sh ${{ matrix.job }}
