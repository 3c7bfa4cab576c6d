PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo ui test lint soak test-strapi test-cluster bench constraints

demo: .venv/installed
	$(BIN)/mantrix demo

ui: .venv/installed
	$(BIN)/mantrix ui

test: .venv/installed-test
	$(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/installed-test
	MANTRIX_SOAK=1 $(BIN)/pytest -qs mantrix_assets_tests/promise -k 'ten_thousand or a_hundred'

test-strapi: .venv/installed-test
	MANTRIX_TEST_STRAPI=1 $(BIN)/pytest -q mantrix_assets_tests/services/test_strapi.py -k real

test-cluster: .venv/installed-test
	MANTRIX_TEST_CLUSTER=1 $(BIN)/pytest -qs mantrix_assets_tests/cluster/test_workers.py

bench: .venv/installed-test .venv/peers/installed
	$(BIN)/python -m benchmarks $(ARGS)

constraints: $(BIN)/uv
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml -o constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

INSTALL := $(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -c constraints.txt

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e .
	touch $@

.venv/installed-test: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e '.[test]'
	touch $@

.venv/peers/installed: benchmarks/peers.txt | $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv/peers
	$(BIN)/uv pip install -q --compile-bytecode --python .venv/peers/bin/python -r benchmarks/peers.txt
	touch $@
