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
BENCH_PACKAGES := boto3 deltalake duckdb polars pyarrow tpchgen-cli

# Cargo always gets --workspace: another set of packages has other features, and rebuilds them all.

.PHONY: help build demo test test-rust test-files test-e2e lint lint-rust lint-python lint-terraform \
	check-examples invoke deploy bench soak target-dir

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s%s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build every binary, unoptimised
	cargo build --workspace

demo: ## Take hotel ticks from ZIP to gold in a local lake; needs only cargo
	cargo build --workspace --bin ticklake --bin hotel-ticks
	@scripts/demo.sh "$(BIN)" build/demo

test: test-rust test-files test-sql test-sources test-e2e ## Run all tests; needs no AWS account and no Docker

test-rust: ## Run the Rust tests
	cargo test --workspace

test-files: build ## Run the tests on real writers' files, the limits and a full disk
	python=$$($(TOOL) python $(FILE_PACKAGES)) && "$$python" -m pytest tests/files $(PYTEST_ARGS)

.PHONY: test-sql soak-sql
SQL_BINARIES := --workspace --bin ticklake --example sql-driver

test-sql: ## Compare SQL's answers with a real PostgreSQL's: the .slt cases, and 500 random queries
	cargo build $(SQL_BINARIES)
	python=$$($(TOOL) python $(SQL_PACKAGES)) && "$$python" -m pytest tests/sql $(PYTEST_ARGS)

soak-sql: ## Compare 100,000 random queries with PostgreSQL (QUERIES=N SEED=S SOAK_ARGS=--help)
	cargo build --release $(SQL_BINARIES)
	python=$$($(TOOL) python $(SQL_PACKAGES)) && \
		TICKLAKE="$(RELEASE)/ticklake" SQL_DRIVER="$(RELEASE)/examples/sql-driver" "$$python" \
		tests/sql/soak.py --queries $(or $(QUERIES),100000) --seed $(or $(SEED),1) $(SOAK_ARGS)

.PHONY: test-sources
test-sources: build ## Run the tests of extract and land, on a real PostgreSQL and MinIO
	python=$$($(TOOL) python $(SOURCE_PACKAGES)) && "$$python" -m pytest tests/sources $(PYTEST_ARGS)

test-e2e: build ## Run the tests on an AWS emulator and MinIO (pytest options: PYTEST_ARGS=...)
	python=$$($(TOOL) python $(TEST_PACKAGES)) && "$$python" -m pytest $(PYTEST_ARGS)

.PHONY: test-report
test-report: ## Drive the HTML report in the chromium on PATH (PICTURE=FILE.png keeps a screenshot)
	cargo build --workspace --bin ticklake --bin hotel-ticks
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

deploy: ## Build, push and apply to your AWS account (DEFINITION=DIR PIPELINE=NAME)
	python=$$($(TOOL) python boto3) && "$$python" scripts/deploy.py \
		$(if $(DEFINITION),--definition "$(DEFINITION)") $(if $(PIPELINE),--pipeline "$(PIPELINE)")

.PHONY: dist check-install
PROFILE ?= release
PROFILE_BIN = $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
BUILD_DIST = cargo build --locked --profile $(PROFILE) --workspace --bin ticklake --bin hotel-ticks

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
		for script in resends size history intake fleet; do "$$python" bench/$$script.py "$(RELEASE)/ticklake"; done && \
		"$$python" bench/functions.py "$(RELEASE)"

soak: ## Run the fault simulation for 10,000 schedules (SCHEDULES=N, or SEED=N for one)
	SCHEDULES=$(or $(SCHEDULES),10000) cargo test --release --workspace --test engine every_schedule

target-dir:
	@echo "$(CARGO_TARGET_DIR)"
