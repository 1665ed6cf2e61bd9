PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
SEED ?= 1

.PHONY: demo test lint docs generate chaos bench local-model

demo: .venv/timeward.ready
	@$(BIN)/timeward demo

test: lint docs
	$(BIN)/python tests/programs.py
	$(BIN)/pytest --quiet --numprocesses 4
	$(BIN)/python benchmarks/chaos.py --runs 20

lint: .venv/dev.ready
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/pyright

docs: .venv/dev.ready
	$(BIN)/python docs/generate --check
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs --doctree-dir .cache/doctrees . build/site
	cp build/site/README.html build/site/index.html

generate: .venv/dev.ready
	$(BIN)/python docs/generate

chaos: .venv/timeward.ready
	$(BIN)/python benchmarks/chaos.py --seed $(SEED)

bench: .venv/bench.ready
	$(BIN)/python benchmarks/run.py $(ARGS)

local-model: .venv/dev.ready
	$(BIN)/pytest --verbose tests/local_model/check.py

.venv/timeward.ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "timeward needs Python 3.15+; set PYTHON=")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	@touch $@

.venv/%.ready: .venv/timeward.ready
	$(INSTALL) --editable '.[$*]'
	@touch $@
