PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# The release that the comparisons with PyTorch are made against.
TORCH := torch==2.13.0

.PHONY: run test lint bench torch

run: $(VENV)/.tilec
	$(BIN)/tilec run softmax

test: $(VENV)/.tilec-dev
	$(BIN)/python -m pytest -n auto

lint: $(VENV)/.tilec-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: torch
	$(BIN)/python tests/benchmarks/run.py

# Tests that need PyTorch are skipped until this has run.
torch: $(VENV)/.tilec-bench

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.tilec: pyproject.toml | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

$(VENV)/.tilec-dev: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	@touch $@

$(VENV)/.tilec-bench: pyproject.toml | $(BIN)/python
	$(INSTALL) $(TORCH) -e '.[bench]'
	@touch $@
