PYTHON ?= python3
DATA ?= digits
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/has-plot  ## DATA=mnist for binarized MNIST
	$(BIN)/python experiments/demo.py --data $(DATA)

# The install leaves bytecode to the first import, and the tests start several processes.
test: .venv/has-test
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: .venv/has-lint .venv/has-plot
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A forced OpenBLAS kernel would slow scikit-learn and flatter us.
bench: .venv/has-plot
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python experiments/benchmark.py

# One stamp for each extra, so that a target installs only what it needs.
.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rbmjax needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
