SCRIPTS := .ci/run e2e/lab e2e/install e2e/demo

# The end-to-end tests enter the lab's namespaces, which takes root.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,--config 'target."cfg(unix)".runner="sudo -E"')

# The folder of workload logs that the benchmarks replay.
TRACES ?= ../shared/traces

.PHONY: build demo test lint test-build proofs chaos survival at-scale bench crds

build:
	@e2e/install build
	cargo build --release --locked --workspace --bins --lib
	@ln -sf decent target/release/kubectl-decent

demo: build
	@DECENT_BIN=$(CURDIR)/target/release e2e/demo

# `cargo test` alone does not build the other crates' binaries, which the lab runs.
test-build:
	@e2e/install build lab
	cargo build --locked --workspace --all-targets

test: lint test-build
	cargo test $(AS_ROOT) --locked --workspace --no-fail-fast -- --test-threads 4 $(ONLY)

lint:
	@e2e/install build lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck --external-sources --check-sourced $(SCRIPTS)
	.tools/python/bin/ruff check --quiet --no-cache e2e
	.tools/python/bin/mypy --strict --cache-dir .tools/mypy e2e/conda_tools.py e2e/decks/walk.py
	@! cargo tree --locked --edges normal --prefix none -p decent-agent -p decent-ckpt | grep -E '^(kube|k8s-openapi)' \
		|| { echo 'the agent and the sidecar must not link kube'; exit 1; }

proofs:
	MODEL_BUDGET=3,4,1,1 SEEDS=0..100000 cargo test --locked --workspace --test proofs -- --nocapture --test-threads 1

chaos: test-build
	CHAOS_JOBS=300 CHAOS_FAULTS=56 cargo test $(AS_ROOT) --locked --workspace --test lab chaos -- --nocapture

survival: test-build
	SURVIVAL_RUNS=5 cargo test $(AS_ROOT) --locked --workspace --test lab survives_the_loss -- --nocapture

at-scale: test-build
	SWEEP_MEMBERS=2000 PIPELINE_MIB=2048 cargo test $(AS_ROOT) --locked --workspace --test lab -- --nocapture a_sweep_that a_large_file

bench: build
	@e2e/install lab
	TRACES=$(TRACES) target/release/decent-bench $(ONLY)

crds:
	UPDATE_CRDS=1 cargo test --workspace the_committed_yaml
