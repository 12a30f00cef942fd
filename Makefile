PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# The release that the comparisons with PyTorch are made against.
TORCH := torch==2.13.0
LOWEST := $(VENV)/lowest
INSTALL_LOWEST := $(BIN)/python -m pip --python $(LOWEST)/bin/python install --quiet -c $(LOWEST)/pins.txt
# Between them these use every dependency, and build little C.
CORE_TESTS := tests/frontend tests/interpreter tests/tools tests/cli/test_commands.py tests/jit/test_arguments.py \
	tests/njit/test_semantics.py tests/runtime/test_build_cache.py \
	tests/ranks/test_jobs.py::test_a_golden_sees_every_ranks_arguments

.PHONY: run test test-all test-lowest fuzz lint docs bench torch gpt2 llama

run: $(VENV)/.tilec
	$(BIN)/tilec run softmax

# The tests start hundreds of processes. Where bytecode is turned off, as in many containers, each would compile tilec.
test test-all: export PYTHONDONTWRITEBYTECODE :=

test: $(VENV)/.tilec-dev
	$(BIN)/python -m pytest -n auto

# `test` lets most kernels take turns on the targets. This builds each of them for every target.
test-all: $(VENV)/.tilec-dev
	$(BIN)/python -m pytest -n auto --exhaustive

# The core tests, on the lowest version of each dependency that pyproject.toml allows.
test-lowest: $(LOWEST)/.tilec
	$(LOWEST)/bin/python -m pytest -n auto $(CORE_TESTS)

fuzz: $(VENV)/.tilec-dev $(VENV)/.tilec-torch
	$(BIN)/python tests/fuzz/differential.py 5000 --quick-cc clang
	$(BIN)/python tests/fuzz/differential.py 2000 --grad --quick-cc clang
	$(BIN)/python tests/fuzz/differential.py 1000 --networks --quick-cc clang
	$(BIN)/python tests/fuzz/differential.py 3000 --loops --quick-cc clang
	$(BIN)/python tests/fuzz/numpy_functions.py 3000
	$(BIN)/python tests/fuzz/against_eager.py 1000
	$(BIN)/python tests/fuzz/onnx_graphs.py 2000
	$(BIN)/python tests/fuzz/mutate.py 100000

lint: $(VENV)/.tilec-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The tables of docs/ops.md and docs/numpy.md, from the ops' entries and the library.
docs: $(VENV)/.tilec
	$(BIN)/python tests/reference.py

bench: $(VENV)/.tilec-bench
	$(BIN)/python tests/benchmarks/run.py

gpt2: $(VENV)/.tilec-gpt2
	$(BIN)/python programs/gpt2/generate.py

llama: $(VENV)/.tilec-llama
	$(BIN)/tilec chat

# Tests that need PyTorch or POT are skipped until this has run.
torch: $(VENV)/.tilec-torch

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.tilec: pyproject.toml | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

$(VENV)/.tilec-dev: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	@touch $@

$(LOWEST)/.tilec: pyproject.toml .ci/lowest.py | $(BIN)/python
	$(PYTHON) -m venv --clear --without-pip $(LOWEST)
	$(PYTHON) .ci/lowest.py > $(LOWEST)/pins.txt
	$(INSTALL_LOWEST) hatchling editables hypothesis pytest pytest-xdist
	$(INSTALL_LOWEST) --no-build-isolation -e '.[mpi]'
	@touch $@

$(VENV)/.tilec-torch: pyproject.toml | $(BIN)/python
	$(INSTALL) $(TORCH) POT expecttest
	@touch $@

$(VENV)/.tilec-gpt2: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[gpt2]'
	@touch $@

$(VENV)/.tilec-llama: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[llama]'
	@touch $@

$(VENV)/.tilec-bench: pyproject.toml | $(BIN)/python
	$(INSTALL) $(TORCH) -e '.[bench]'
	$(INSTALL) --no-deps openvino  # It runs without its package for telemetry.
	@touch $@
