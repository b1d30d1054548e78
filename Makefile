PYTHON ?= python3
PORT ?= 19092
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt --editable
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test lint faults bench bench-speed bench-statistics bench-audit bench-interfaces soak kafka generate tools

# On a terminal the page stays up afterwards.
demo: .venv/installed
	@mkdir -p build
	@$(BIN)/calmon demo --html build/demo.html $$([ -t 0 ] && [ -t 1 ] || echo --once)

test: lint tools
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

faults: .venv/installed-dev tools
	$(BIN)/python -m tests.faults $(ARGS)

soak: .venv/installed-dev tools
	$(BIN)/python -m bench.speed.soak $(ARGS)

bench-interfaces: .venv/installed-dev tools
	$(BIN)/python -m bench.speed.interfaces $(ARGS)

bench: bench-speed bench-statistics bench-audit

bench-speed: .venv/installed-dev tools
	$(BIN)/python -m bench.speed $(ARGS)

bench-audit: .venv/installed-dev
	$(BIN)/python -m bench.audit

bench-statistics: .venv/installed-dev
	$(BIN)/python -m bench.paging
	$(BIN)/python -m bench.recalibration
	$(BIN)/python -m bench.cause

kafka: .venv/installed-dev
	@$(BIN)/python -m tests.services.kafka --port $(PORT)

generate: .venv/installed-dev
	$(BIN)/python -m deploy.generate

tools:
	@sh tests/services/fetch-tools.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing calmon into .venv"
	@$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed
