PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS := $(VENV)/peers
NEWEST := $(VENV)/newest
LOWEST := $(VENV)/lowest

SERVERS := $(or $(DATAFUN_SERVERS),/var/tmp/datafun-servers)

# Or each of the tests' many worker processes would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-newest test-lowest lint docs bench notebooks servers torch models

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

# Without the tests that are marked slow, unless DATAFUN_TEST_EVERYTHING is set.
test: lint
	$(BIN)/pytest -q -n auto --maxprocesses 4 $(if $(DATAFUN_TEST_EVERYTHING),,-m "not slow")

# Narrowing and showing lambdas read bytecode, which each Python changes. Needs micromamba.
test-newest:
	test -x $(NEWEST)/bin/python || micromamba create -qy -p $(abspath $(NEWEST)) -c conda-forge python pip
	$(NEWEST)/bin/python -m pip install -q -e . hypothesis numpy pytest pytest-timeout pytest-xdist
	$(NEWEST)/bin/python -m pytest -q tests/engine/narrowing/test_explain.py tests/engine/narrowing/test_same_result.py tests/display/test_lambdas.py

# A quick part of the suite, on the lowest version of each package that pyproject.toml allows.
LOWEST_TESTS := datafun tests/formats/json tests/formats/parquet tests/connectors/files/test_drift.py
LOWEST_TESTS += tests/connectors/files/test_folders.py tests/connectors/rest/test_rest.py tests/connectors/sql/test_source.py

test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	$(PYTHON) tests/lowest_versions.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install -q -c $(LOWEST)/constraints.txt -e ".[avro,dask,mariadb,pandas,postgres,xlsx]" \
		hypothesis pytest pytest-timeout pytest-xdist
	$(LOWEST)/bin/pytest -q -n auto --maxprocesses 4 -W ignore::DeprecationWarning -W ignore::FutureWarning $(LOWEST_TESTS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The searchable site, in build/site. A warning, such as for a broken link, fails it.
docs: $(VENV)/.installed-docs
	$(BIN)/python -m docs.site.build

# AREAS="core files" runs only those. QUICK=1 takes minutes, on small inputs and without peers.
# BESIDE=<commit> compares the working tree with that commit, REPEAT=3 times each.
WITH_PEERS := $(if $(QUICK)$(BESIDE),,yes)
BENCH_OPTIONS := $(if $(WITH_PEERS),--peers $(PEERS)/bin/python)
BENCH_OPTIONS += $(if $(QUICK),--quick)
BENCH_OPTIONS += $(if $(BESIDE),--beside $(BESIDE))
BENCH_OPTIONS += $(if $(REPEAT),--repeat $(REPEAT))

bench: $(VENV)/.installed-tokenizer $(if $(WITH_PEERS),$(PEERS)/.installed)
	$(BIN)/python -m benchmarks $(strip $(BENCH_OPTIONS) $(AREAS))

# Runs the notebooks, and stores their outputs in them. One of them needs `make servers`.
notebooks: $(VENV)/.installed-dev
	$(BIN)/python -m tests.project.notebooks

# PyTorch and torchdata, without which the tests of to_torch are skipped. They are large.
torch: $(VENV)/.installed-dev
	$(BIN)/pip install -q torch==2.13.0 torchdata

# Real models, and the loaders that datafun works with, without which their tests are skipped. What is
# installed keeps its version, so that pip neither searches nor replaces torch or fsspec.
models: torch
	$(BIN)/pip freeze --exclude-editable | grep == > $(VENV)/installed.txt
	$(BIN)/pip install -q -c $(VENV)/installed.txt transformers==5.27.1 datasets==5.2.0 webdataset==1.0.2
	$(BIN)/python tests/models.py

# OpenSearch, PostgreSQL, MariaDB and PgBouncer, without which their tests are skipped. Needs micromamba,
# and root on Debian for the last two, which conda-forge lacks.
servers:
	test -x $(SERVERS)/bin/initdb || micromamba create -qy -p $(SERVERS) -c conda-forge opensearch=2.19.1 openjdk=21 postgresql=17
	PATH=$$PATH:/usr/sbin command -v mariadbd || { apt-get update -qq && apt-get install -qqy --no-install-recommends mariadb-server-core; }
	PATH=$$PATH:/usr/sbin command -v pgbouncer || { apt-get update -qq && RUNLEVEL=1 apt-get install -qqy --no-install-recommends pgbouncer; }

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

$(VENV)/.installed-docs: $(VENV)/.installed
	$(BIN)/pip install -q -e ".[docs]"
	touch $@

# The version is that in benchmarks/peers.txt.
$(VENV)/.installed-tokenizer: $(VENV)/.installed-dev
	$(BIN)/pip install -q tokenizers==0.23.3
	$(BIN)/python tests/models.py distilbert/distilgpt2
	touch $@

$(PEERS)/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install -q -r $<
	touch $@
