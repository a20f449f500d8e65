# Every target does its own set-up: tools come from PATH, or are installed under .tools/.

# Outside the checkout, so that every clone shares one build of the dependencies.
CARGO_TARGET_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ticklake/target
export CARGO_TARGET_DIR
BIN := $(CARGO_TARGET_DIR)/debug
RELEASE := $(CARGO_TARGET_DIR)/release

PYTHON ?= python3
TOOL := $(PYTHON) scripts/tools.py
TEST_PACKAGES := boto3 deltalake pyarrow pytest sqlglot
FILE_PACKAGES := chdb deltalake duckdb fastparquet inflate64 pandas polars pyarrow pytest tzdata
SOURCE_PACKAGES := boto3 deltalake psycopg psycopg-binary pyarrow pytest tzdata
SQL_PACKAGES := psycopg psycopg-binary pyarrow pytest tzdata
CLUSTER_PACKAGES := deltalake duckdb psycopg psycopg-binary pyarrow pytest sqlglot tzdata
BENCH_PACKAGES := boto3 deltalake duckdb polars psycopg psycopg-binary pyarrow tpchgen-cli

# Cargo always gets --workspace: another set of packages has other features, and rebuilds them all.

# For recipes that run side by side. Cargo would otherwise take make's --jobs for its own limit.
CARGO := env -u MAKEFLAGS -u MFLAGS cargo

.PHONY: help build demo test test-rust test-files test-e2e lint lint-rust lint-python lint-terraform \
	check-examples check-release invoke deploy bench soak target-dir

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s%s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build every binary, unoptimised
	cargo build --workspace

demo: ## Take hotel ticks from ZIP to gold in a local lake; needs only cargo
	cargo build --workspace --bin ticklake --bin hotel-ticks
	@scripts/demo.sh "$(BIN)" build/demo

.PHONY: demo-cluster
demo-cluster: ## Build that example on a scheduler and two executors, and compare it with a local run
	cargo build --workspace --bin ticklake --bin ticklake-cluster --bin hotel-ticks
	@scripts/demo_cluster.sh "$(BIN)" build/demo-cluster

# The end-to-end tests spend much of their time waiting and the others keep the cores busy, so they
# run side by side. They start in this order, the longest first.
SUITES := test-e2e test-rust test-sql test-files test-sources test-cluster
TIMED_SUITES := $(addprefix timed-,$(SUITES))
SUITES_AT_ONCE ?= 3
SUMMARY := build/test-summary.txt
# Holds a suite's output back until it ends. The make of macOS cannot, and mixes the suites' lines.
OUTPUT_SYNC := $(if $(filter output-sync,$(.FEATURES)),--output-sync=recurse)

test: ## Run all tests; needs no AWS account and no Docker (SUITES_AT_ONCE=1 for one suite at a time)
	@$(MAKE) --no-print-directory --jobs=2 build-tests install-test-tools
	@mkdir -p build && : > $(SUMMARY)
	@echo "Running $(SUITES). Each prints its output when it ends."
	@$(MAKE) --no-print-directory --jobs=$(SUITES_AT_ONCE) --keep-going $(OUTPUT_SYNC) $(TIMED_SUITES); \
		status=$$?; \
		echo "Each suite's output is above, under '== ' and its name:"; \
		cat $(SUMMARY); \
		exit $$status

.PHONY: $(TIMED_SUITES) build-programs build-tests install-test-tools

# One suite of `make test`. Its programs are built by then, and other suites are running them.
$(TIMED_SUITES): timed-%:
	@scripts/timed.sh $(SUMMARY) $* $(MAKE) --assume-old=build-programs $*

# What the Python tests run. With --examples, cargo chooses the same features as for `cargo test`,
# so neither command replaces the other's binaries.
build-programs:
	$(CARGO) build --workspace --bins --examples

# The same and the Rust tests, so that `cargo test` finds nothing left to link.
build-tests:
	$(CARGO) build --workspace --bins --examples --tests

install-test-tools:
	@$(TOOL) python $(sort $(TEST_PACKAGES) $(FILE_PACKAGES) $(SOURCE_PACKAGES) $(SQL_PACKAGES) $(CLUSTER_PACKAGES)) >/dev/null
	@$(PYTHON) scripts/install_test_tools.py

test-rust: ## Run the Rust tests
	$(CARGO) test --workspace

.PHONY: test-crate
test-crate: ## Run one crate's Rust tests (CRATE=silver, and TEST=NAME for only some)
	@$(PYTHON) scripts/test_crate.py $(CRATE) $(TEST)

test-files: build-programs ## Run the tests on real writers' files, the limits and a full disk
	python=$$($(TOOL) python $(FILE_PACKAGES)) && "$$python" -m pytest tests/files $(PYTEST_ARGS)

.PHONY: test-sql soak-sql soak-gold

test-sql: build-programs ## Compare SQL's answers with a real PostgreSQL's: the .slt cases, and 500 random queries
	python=$$($(TOOL) python $(SQL_PACKAGES)) && "$$python" -m pytest tests/sql $(PYTEST_ARGS)

soak-sql: ## Compare 100,000 random queries with PostgreSQL (QUERIES=N SEED=S SOAK_ARGS=--help)
	cargo build --release --workspace --bin ticklake --example sql-driver
	python=$$($(TOOL) python $(SQL_PACKAGES)) && \
		TICKLAKE="$(RELEASE)/ticklake" SQL_DRIVER="$(RELEASE)/examples/sql-driver" "$$python" \
		tests/sql/soak.py --queries $(or $(QUERIES),100000) --seed $(or $(SEED),1) $(SOAK_ARGS)

soak-gold: ## Follow 20,000 random queries through random ticks, as gold (QUERIES=N SEED=S SOAK_ARGS=--help)
	cargo build --release --workspace --example sql-driver
	python=$$($(TOOL) python $(SQL_PACKAGES)) && SQL_DRIVER="$(RELEASE)/examples/sql-driver" "$$python" \
		tests/sql/maintained.py --queries $(or $(QUERIES),20000) --seed $(or $(SEED),1) $(SOAK_ARGS)

.PHONY: test-sources
test-sources: build-programs ## Run the tests of extract and land, on a real PostgreSQL and MinIO
	python=$$($(TOOL) python $(SOURCE_PACKAGES)) && "$$python" -m pytest tests/sources $(PYTEST_ARGS)

.PHONY: test-cluster
test-cluster: build-programs ## Run the tests of a scheduler and executors on loopback
	python=$$($(TOOL) python $(CLUSTER_PACKAGES)) && "$$python" -m pytest tests/cluster $(PYTEST_ARGS)

test-e2e: build-programs ## Run the tests on an AWS emulator and MinIO (pytest options: PYTEST_ARGS=...)
	python=$$($(TOOL) python $(TEST_PACKAGES)) && "$$python" -m pytest $(PYTEST_ARGS)

.PHONY: test-report
test-report: build-programs ## Drive the HTML report in the chromium on PATH (PICTURE=FILE.png keeps a screenshot)
	python=$$($(TOOL) python playwright pytest) && "$$python" -m pytest tests/browser

lint: lint-rust lint-python lint-terraform ## Check formatting, lints and types

lint-rust:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings

lint-python:
	ruff=$$($(TOOL) ruff) && "$$ruff" check && "$$ruff" format --check
	python=$$($(TOOL) python mypy psycopg) && "$$python" -m mypy

lint-terraform:
	$(PYTHON) scripts/terraform.py

check-examples: ## Run `ticklake check` on each example's definition
	cargo build --workspace --bin ticklake
	for definition in examples/*/definition; do "$(BIN)/ticklake" check "$$definition" || exit; done

invoke: build ## Send each sample in events/ through `cargo lambda invoke`
	python=$$($(TOOL) python boto3) && "$$python" scripts/invoke.py

check-release: ## Build what `make deploy` deploys, and try it on the samples and a damaged file
	python=$$($(TOOL) python boto3) && "$$python" scripts/check_release.py

deploy: ## Build, push and apply to your AWS account (DEFINITION=DIR PIPELINE=NAME)
	python=$$($(TOOL) python boto3) && "$$python" scripts/deploy.py \
		$(if $(DEFINITION),--definition "$(DEFINITION)") $(if $(PIPELINE),--pipeline "$(PIPELINE)")

.PHONY: dist check-install
PROFILE ?= release
PROFILE_BIN = $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
BUILD_DIST = cargo build --locked --profile $(PROFILE) --workspace \
	--bin ticklake --bin ticklake-cluster --bin hotel-ticks

dist: ## Build a release archive in build/dist/ (PROFILE=dev for an unoptimised one)
	$(BUILD_DIST)
	@scripts/dist.sh "$(PROFILE_BIN)" build/dist

check-install: ## Run the hotel example outside the checkout, from that archive and from `cargo install`
	$(BUILD_DIST)
	archive=$$(scripts/dist.sh "$(PROFILE_BIN)" build/dist) && scripts/check_install.sh "$$archive" $(PROFILE)

bench: ## Measure a release build beside DuckDB and Polars; needs 30 GB of disk and a quiet machine
	cargo build --release --workspace
	python=$$($(TOOL) python $(BENCH_PACKAGES)) && set -e && export PYTHONPATH=scripts && \
		"$$python" bench/compare.py "$(RELEASE)/ticklake" --chart docs/performance.svg && \
		for script in compare size; do "$$python" bench/$$script.py "$(RELEASE)/ticklake" --keys uuid; done && \
		for script in resends size history intake fleet many_orgs extract neighbours protect; do "$$python" bench/$$script.py "$(RELEASE)/ticklake"; done && \
		for script in functions cluster; do "$$python" bench/$$script.py "$(RELEASE)"; done && \
		"$$python" bench/width.py "$(RELEASE)/ticklake"

soak: ## Run the fault simulation for 10,000 schedules (SCHEDULES=N, or SEED=N for one)
	SCHEDULES=$(or $(SCHEDULES),10000) cargo test --release --workspace --test engine every_schedule

target-dir:
	@echo "$(CARGO_TARGET_DIR)"
