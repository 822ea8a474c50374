# Needs only Python 3.11 or later. To choose one: make run PYTHON=python3.12
PYTHON ?= python3
VENV ?= .venv
# Passed on to the command, as in: make run ARGS="--port 9000"
ARGS ?=
# Test processes. Many tests mostly wait for a lease to run out, so more than one a core pays.
JOBS ?= 4

# Tests and benchmarks start thousands of processes, and each would compile the sources anew.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt
INPUTS := pyproject.toml constraints.txt
# The tests run on both major versions of Sentry's SDK. The older one gets a folder of its own.
SENTRY_2 := --quiet --disable-pip-version-check --upgrade --no-deps sentry-sdk==2.78.0

.PHONY: run test pytest test-lowest lint bench chaos drill dashboards clean

run: $(VENV)/.installed
	exec $(BIN)/tickwatch serve --config examples/tickwatch.toml $(ARGS)

test: lint pytest

pytest: $(VENV)/.group-dev $(VENV)/sentry-2 $(VENV)/django-6
	$(BIN)/pytest -n $(JOBS) --dist worksteal $(ARGS)

# pip cannot resolve to the lowest versions, so uv writes them as constraints. They get an environment of their own.
test-lowest: LOWEST := $(VENV)/lowest
test-lowest: $(VENV)/.created $(VENV)/django-6
	$(BIN)/python -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet 'pip>=25.1' uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST)/bin/python --resolution lowest-direct --extra all \
		--no-deps pyproject.toml > $(LOWEST)/floors.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/floors.txt --editable '.[all]' --group dev
	$(LOWEST)/bin/python -m pip install $(SENTRY_2) --target $(LOWEST)/sentry-2
	ln -sfn ../django-6 $(LOWEST)/django-6
	$(LOWEST)/bin/pytest -n $(JOBS) --dist worksteal $(ARGS)

lint: $(VENV)/.group-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.group-bench
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(VENV)/.group-dev
	$(BIN)/python -m tests.chaos $(ARGS)

drill: $(VENV)/.group-dev
	$(BIN)/python -m tests.drill $(ARGS)

dashboards: $(VENV)/.group-dev
	$(BIN)/python -m tickwatch_dashboards.grafana $(ARGS)

clean:
	rm -rf $(VENV) examples/data

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	"Tickwatch needs Python 3.11 or later. Name one, as in: make run PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.installed: $(VENV)/.created $(INPUTS)
	$(INSTALL) --editable .
	@touch $@

$(VENV)/sentry-2: Makefile | $(VENV)/.group-dev
	$(BIN)/python -m pip install $(SENTRY_2) --target $@
	@touch $@

# Django 6 needs Python 3.12, so it gets an environment of its own, with the same versions of all else.
$(VENV)/django-6: $(VENV)/.created $(INPUTS) Makefile
	python=$$(.ci/python-for-django-6 $(abspath $(VENV))/python-3.12) && "$$python" -m venv $@
	grep -iv '^django==' constraints.txt > $@/constraints.txt
	$@/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --constraint $@/constraints.txt \
		--editable . django==6.1.4 pytest || { rm -rf $@; exit 1; }
	@touch $@

# pip has read dependency groups since 25.1.
$(VENV)/.group-%: $(VENV)/.created $(INPUTS)
	$(INSTALL) 'pip>=25.1'
	$(INSTALL) --editable '.[all]' --group $*
	@touch $@ $(VENV)/.installed
