PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# One thread for each worker, or their BLAS threads compete.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2
APT := DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300

.PHONY: demo test test-all lint browser

demo: $(VENV)/.installed
	$(BIN)/swarmfield demo

test: lint browser
	$(PYTEST)

test-all: lint browser
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[peers]"
	$(PYTEST) -m ""

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# One test opens the report in Chromium. Where it is missing and cannot be installed, that test is
# skipped, or fails if CI is set.
browser:
	@if ! command -v chromium >/dev/null && ! command -v google-chrome >/dev/null \
		&& [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		$(APT) update && $(APT) install --yes --no-install-recommends chromium \
		|| echo "Chromium could not be installed." >&2; \
	fi

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@
