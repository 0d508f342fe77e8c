PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LUIGI := $(BIN)/python -m luigi --module pipeline
# Tests of Ray, torch.distributed and SLURM run only without a network, and skip where that cannot be arranged.
ISOLATED = $(shell .ci/loopback-only true 2>/dev/null && echo .ci/loopback-only)

.PHONY: install demo train submit test lint bench

install: $(VENV)/installed

# torch goes first and alone, so that a build which is already there or configured for pip is the one used.
$(VENV)/installed: setup.cfg constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt torch
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev,optuna]'
	touch $@

demo: install
	$(LUIGI) TuneSweep --local-scheduler --config demo $(ARGS)

train: install
	$(LUIGI) EvaluateJSD --local-scheduler $(ARGS)

submit: install
	$(BIN)/python -m pipeline submit $(or $(ARGS),TuneSweep)

bench: install
	$(BIN)/pip install --quiet -c constraints.txt -e '.[bench]'
	$(ISOLATED) $(BIN)/python -m benchmarks.speed $(ARGS)

# Two workers fill a laptop, so threads must not spin while they wait.
test: lint
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(ISOLATED) $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p pipeline
	$(BIN)/lint-imports
