PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs benchmark compatibility

demo: .venv/ready
	$(BIN)/halfstar demo

test: lint
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/ready
	$(BIN)/python docs/generate_parameters.py

benchmark: .venv/ready
	$(BIN)/python -m benchmarks $(SUITES)

compatibility: .venv/ready
	$(BIN)/python -m compatibility

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
