PYTHON ?= python3
BIN := .venv/bin
# The folder that holds water/shore.mp4 and the other benchmark footage (docs/benchmarks.md).
DATA ?= ../shared/data
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

.PHONY: demo test stand-in examples lint bench

demo: .venv/installed
	$(BIN)/fluidmodel train experiment=demo

test: .venv/installed
	$(PYTEST)

# The tests of CUDA paths and the commands, on a second device that needs no GPU.
stand-in: .venv/installed
	PYTHONPATH=tests $(PYTEST) -p stand_in -k "cuda or command"

# From a built wheel, so that a file missing from it shows.
examples: .venv/installed
	rm -rf dist/installed
	$(BIN)/pip install --quiet --no-deps --target dist/installed .
	PYTHONPATH=$(CURDIR)/dist/installed $(BIN)/python tests/examples.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed
	$(BIN)/pip install --quiet --editable ".[bench]"
	for job in commands gradient restoration_sizes monitor scale; do $(BIN)/python benchmarks/$$job.py || exit; done
	for job in reduction forecast simulation restoration flow sea_state recognition; do $(BIN)/python benchmarks/$$job.py $(DATA) || exit; done

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
