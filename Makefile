PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-card faults bench test-gpu lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "cockpit needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e '.[dev]' -c constraints.txt
	$(BIN)/python -m compileall -q cockpit
	touch $@

demo: install
	$(BIN)/cockpit demo

test: install
	$(BIN)/pytest -q -n 2 --dist loadgroup --ignore tests/card

test-card: install
	$(BIN)/pytest -q -rs -n 2 tests/card

faults: install
	$(BIN)/pytest -q tests/faults/test_kills.py --kills 100

bench: install
	$(BIN)/python -m benchmarks

test-gpu: install
	$(BIN)/cockpit selftest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
