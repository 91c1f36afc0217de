# make test PYTHON=python3.14 DJANGO=6.0 VENV=.venv-6.0 ARGS="-k retry"
PYTHON ?= python3
VENV ?= .venv
# A Django series such as 5.2. When empty, the newest that PYTHON can run.
DJANGO ?=
# A pip constraints file.
CONSTRAINTS ?=
# Test processes. More than there are cores, because most tests wait on a worker.
JOBS ?= 6
ARGS ?=

BIN := $(VENV)/bin
VARIANT := django$(DJANGO)-$(notdir $(CONSTRAINTS))
PYTEST := $(BIN)/python -m pytest -n $(JOBS) --dist worksteal
# Variables meant for another project must never point the example at that project's database.
MANAGE := env -u DATABASE_URL -u REDIS_URL -u DJANGO_SETTINGS_MODULE $(BIN)/python manage.py

.PHONY: demo serve test test-all test-variants lint release-check bench soak

demo: $(VENV)/.$(VARIANT).example.installed
	@$(MANAGE) demo

serve: $(VENV)/.$(VARIANT).example.installed
	@$(MANAGE) serve $(ARGS)

test: $(VENV)/.$(VARIANT).test.installed
	$(PYTEST) -m "not extended" $(ARGS)

# Also the longest tests, and every store for every test.
test-all: $(VENV)/.$(VARIANT).test.installed
	$(PYTEST) $(ARGS)

# The contract suite in each configuration of tests/support/variants.py. The last two change only PostgreSQL.
CONTRACT := $(BIN)/python -m pytest -n 2 tests/contract
test-variants: $(VENV)/.$(VARIANT).test.installed
	$(CONTRACT) --database-variant server-repeatable-read -k "postgres or mariadb" $(ARGS)
	$(CONTRACT) --database-variant django-repeatable-read -k "postgres or mariadb" $(ARGS)
	$(CONTRACT) --database-variant server-side-binding -k postgres $(ARGS)
	$(CONTRACT) --database-variant pool -k postgres $(ARGS)

lint: $(VENV)/.$(VARIANT).dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest -q tests/typing
	$(BIN)/lint-imports
	$(MANAGE) makemigrations --check --dry-run

# Builds and installs the package, so it needs a package index.
release-check: $(VENV)/.$(VARIANT).dev.installed
	$(BIN)/python -m pytest -n 2 tests/release $(ARGS)

bench: $(VENV)/.$(VARIANT).test.installed
	$(BIN)/python -m tests.benchmarks $(ARGS)

# 200,000 jobs and 200 faults. For less: make soak ARGS="--jobs 20000 --faults 30 --seed 7"
soak: $(VENV)/.$(VARIANT).test.installed
	$(BIN)/python -m tests.soak $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra. Installing another variant makes the earlier variant's stamps untrue.
$(VENV)/.$(VARIANT).%.installed: pyproject.toml $(CONSTRAINTS) | $(BIN)/pip
	@find $(VENV)/ -maxdepth 1 -name '.*.installed' ! -name '.$(VARIANT).*' -delete
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]' \
		$(if $(DJANGO),'django==$(DJANGO).*') $(if $(CONSTRAINTS),--constraint $(CONSTRAINTS))
	@touch $@
