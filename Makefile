PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
DEMO ?= demo
BIN := $(VENV)/bin
LUIGI := $(BIN)/python -m luigi --module pipeline
# Tests of Ray, torch.distributed and SLURM run only without a network, and skip where that cannot be arranged.
ISOLATED = $(shell .ci/loopback-only true 2>/dev/null && echo .ci/loopback-only)

.PHONY: install demo train submit test test-all pytest test-lowest test-newest lint bench gpu-check tables docs

install: $(VENV)/installed

# torch goes first and alone, so that a build which is already there or configured for pip is the one used.
$(VENV)/installed: setup.cfg $(CONSTRAINTS)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c $(CONSTRAINTS) torch
	$(BIN)/pip install --quiet -c $(CONSTRAINTS) -e '.[dev,optuna]'
	touch $@

demo: install
	$(BIN)/python -m sim2obs example $(DEMO)
	$(LUIGI) TuneSweep --local-scheduler --config example --sim $(DEMO)/sim.nc --obs $(DEMO)/obs.nc \
		--folder $(DEMO) --name demo $(ARGS)
	$(BIN)/python -m sim2obs adjust --model $(DEMO)/sweeps/demo/model.pt --input $(DEMO)/sim.nc --output $(DEMO)/adjusted.nc
	@echo "Open the report: $(abspath $(DEMO))/sweeps/demo/report.html"

train: install
	$(LUIGI) EvaluateJSD --local-scheduler $(ARGS)

submit: install
	$(BIN)/python -m pipeline submit $(or $(ARGS),TuneSweep)

bench: install
	$(BIN)/pip install --quiet -c $(CONSTRAINTS) -e '.[bench]'
	$(ISOLATED) $(BIN)/python -m benchmarks.speed $(ARGS)

# It installs nothing, since a GPU node often has no network. Without $(VENV), it takes the active environment.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check $(ARGS)

tables: install
	$(BIN)/python -m benchmarks.tables

# It fails on a broken link. --fresh-env, because the pages' order comes from the README.
docs: install
	$(BIN)/python docs/references.py
	$(BIN)/python -m sphinx --quiet --fresh-env --fail-on-warning --conf-dir docs . build/site
	@echo "Open build/site/index.html"

test: MARKS = not slow
test test-all: lint pytest

# Two workers fill a laptop, so threads must not spin while they wait. Some tests import torch before pipeline.
pytest: install
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive PYTHONPATH="$(CURDIR)/tests/quick_start" \
		$(ISOLATED) $(BIN)/python -m pytest -n 2 --dist loadfile -m "$(MARKS)" $(ARGS)

# The two ends of what setup.cfg allows, each in an environment of its own.
test-lowest: .venvs/lowest.txt
	$(MAKE) pytest PYTHON=python3.12 VENV=.venvs/lowest CONSTRAINTS=$<

test-newest:
	rm -rf .venvs/newest
	$(MAKE) pytest PYTHON=python3.13 VENV=.venvs/newest CONSTRAINTS=/dev/null

.venvs/lowest.txt: setup.cfg
	mkdir -p $(@D)
	sed -En 's/^ +([A-Za-z0-9-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' $< >$@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p pipeline
	$(BIN)/lint-imports
