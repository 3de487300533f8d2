PYTHON ?= python3
VENV ?= .venv
PEERS_PYTHON ?= $(PYTHON)
PEERS := .venv-peers
DATA ?= digits
BIN := $(VENV)/bin
KERNELS := $(wildcard rbmjax/kernels/src/*)
# The install leaves bytecode to the first import, and the tests start several processes.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: demo test test-slow lint docs bench accelerator

demo: $(VENV)/has-plot  ## DATA=mnist for binarized MNIST
	$(BIN)/python experiments/demo.py --data $(DATA)

test: $(VENV)/has-test
	$(PYTEST) -m "not slow" $(OPTIONS)

test-slow: $(VENV)/has-test  ## whole fits, meshes, examples, notebooks, kills, scikit-learn's checks
	$(PYTEST) -m slow $(OPTIONS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(KERNELS) tests/kernels/*.cc
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-docs
	PATH="$(abspath $(BIN)):$$PATH" mkdocs build --strict

# It installs nothing, since a machine with a GPU has its own JAX, and often no network.
accelerator:  ## checks and timings on JAX's default device
	$(or $(wildcard $(BIN)/python),$(PYTHON)) experiments/benchmark/accelerator.py $(OPTIONS)

# A forced OpenBLAS kernel would slow scikit-learn and flatter us.
bench: $(VENV)/has-experiments $(PEERS)/has-peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python experiments/benchmark/speed.py --peers $(PEERS)/bin/python

$(PEERS)/has-peers: experiments/benchmark/peers.txt
	@$(PEERS_PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and "The peers need Python 3.12 or later. Name one: make bench PEERS_PYTHON=python3.12")'
	$(PEERS_PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --requirement $<
	touch $@

# One stamp for each extra, so that a target installs only what it needs. An install builds the
# kernels, so has-test,docs takes several extras in one.
$(VENV)/has-%: pyproject.toml CMakeLists.txt $(KERNELS) | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	cd $(VENV) && touch has-$* $$(echo has-$* | sed 's/,/ has-/g')

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rbmjax needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
