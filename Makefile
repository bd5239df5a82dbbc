PYTHON ?= python3
# The release that the documented figures were measured with. Any from 2.11 will do: make TORCH=torch
TORCH ?= torch==2.13.0
RUN ?= runs/quickstart-$(shell date +%Y%m%d-%H%M%S)
BIN := .venv/bin

.PHONY: install quickstart test lint test-reference nano

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet '$(TORCH)'
	$(BIN)/python -m pip install --quiet --editable '.[train,search,dev]'
	touch $@

.venv-alfworld/installed: pyproject.toml
	$(PYTHON) -m venv .venv-alfworld
	.venv-alfworld/bin/python -m pip install --quiet --editable '.[alfworld]' pytest hypothesis
	touch $@

quickstart: install
	$(BIN)/agentgym train grow --config quickstart --out $(RUN)

# Test processes share the cores, and torch's threads would only fight over them.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m 'not reference' -n logical --maxprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Compares the fast engine with the alfworld package, which compiles and brings in GPL code.
test-reference: .venv-alfworld/installed
	.venv-alfworld/bin/python -m pytest -m reference tests/agentgym

nano: install
	$(BIN)/agentgym train sft --config nano --out runs/nano --resume
	cp runs/nano/model/* assets/nano/
