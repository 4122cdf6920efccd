PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# One thread for each worker, or their BLAS threads compete.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2

.PHONY: demo test test-all lint

demo: $(VENV)/.installed
	$(BIN)/swarmfield demo

test: lint
	$(PYTEST)

test-all: lint
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[peers]"
	$(PYTEST) -m ""

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@
