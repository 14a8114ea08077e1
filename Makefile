# Each target sets up its own environment under .venvs/, from nothing but Python and a compiler.
#   ARGS="..."    arguments for pytest, the demo, the benchmark or the bundle
#   PYTHON=path   the Python to use, instead of the newest at hand
#   LOWEST=1      test the oldest Python and dependencies that pyproject.toml declares

IN := python3 ci/env.py

.PHONY: help demo test lint format ci bench bench-gil test-gpu bench-gpu gpu-bundle clean

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

demo: ## map the warming in real climate model output
	@$(IN) demo python examples/demo.py $(ARGS)

test: ## run the tests; without a GPU, CuPy runs on an emulated one
	@$(IN) $(if $(LOWEST),--lowest) test pytest $(ARGS)

lint: ## check style, types and the direction of imports
	@$(IN) lint ci/lint.sh

format: ## fix what ruff can
	@$(IN) lint sh -c 'ruff check --fix-only && ruff format'

ci: ## run all that CI runs, or the jobs in ARGS (see ci/job.sh)
	@ARGS= MAKEFLAGS= ci/all.sh $(ARGS)

bench: ## time xr_backend beside other readers; the chart goes to build/benchmark.png
	@$(IN) bench python -m benchmarks $(or $(ARGS),--plot build/benchmark.png)

bench-gil: ## measure how much of each load holds the GIL
	@$(IN) bench python -m benchmarks.gil $(ARGS)

test-gpu: ## run the tests on a real GPU
	@$(IN) --gpu test pytest $(ARGS)

bench-gpu: ## time loads and analyses on a real GPU
	@$(IN) --gpu bench python -m benchmarks.gpu $(ARGS)

gpu-bundle: ## gather what ci/gpu_run.py needs on a GPU machine with no network
	@$(IN) bundle python ci/gpu_bundle.py $(ARGS)

clean: ## remove the environments and what was built
	rm -rf .venvs build dist xr_backend/kernels/_native.*
