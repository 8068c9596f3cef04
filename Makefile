SCRIPTS := .ci/run e2e/lab e2e/install e2e/demo packaging/cc
PAGE := cli/src/ui
LINTERS := PATH="$(CURDIR)/.tools/lint/bin:$$PATH"
VERSION := $(shell sed -n 's/^appVersion: //p' charts/decentsched/Chart.yaml)
ARCHIVE := decentsched-$(VERSION)-linux-$(shell uname -m)

# The end-to-end tests enter the lab's namespaces, which takes root.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,--config 'target."cfg(unix)".runner="sudo -E"')

# The folder of workload logs that the benchmarks replay.
TRACES ?= ../shared/traces

.PHONY: build dist demo test test-release lint test-build proofs chaos survival at-scale bench crds

build:
	@e2e/install build release
	CC=$(CURDIR)/packaging/cc RUSTFLAGS=-Clinker=$(CURDIR)/packaging/cc cargo build --release --locked --workspace --bins
	@ln -sf decent target/release/kubectl-decent

dist: build
	@e2e/install lint
	mkdir -p dist
	tar --create --gzip --file dist/$(ARCHIVE).tar.gz --owner 0 --group 0 --transform 's,^,$(ARCHIVE)/,S' LICENSE README.md \
		--directory target/release decent kubectl-decent decent-operator decent-agent
	$(LINTERS) helm package --destination dist charts/decentsched

demo: build
	@DECENT_BIN=$(CURDIR)/target/release e2e/demo

# `cargo test` alone does not build the other crates' binaries, which the lab runs.
test-build:
	@e2e/install build lab tests
	cargo build --locked --workspace --all-targets

test: lint test-build
	cargo test $(AS_ROOT) --locked --workspace --no-fail-fast -- --test-threads 4 $(ONLY)

test-release: dist test-build
	cargo test $(AS_ROOT) --locked --workspace --test lab -- --ignored --test-threads 1 release::

lint:
	@e2e/install build lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck --external-sources --check-sourced $(SCRIPTS)
	.tools/python/bin/ruff check --quiet --no-cache e2e
	.tools/python/bin/mypy --strict --cache-dir .tools/mypy e2e/conda_tools.py e2e/decks/walk.py
	.tools/python/bin/ruff check --quiet --no-cache examples
	.tools/python/bin/mypy --strict --ignore-missing-imports --cache-dir .tools/mypy examples/torchrun/train.py
	shellcheck --shell bash examples/*/*.sbatch examples/*/*.pbs
	$(LINTERS) helm lint --quiet --strict --set site=a charts/decentsched
	cd $(PAGE) && $(LINTERS) biome ci --error-on-warnings
	$(LINTERS) node .tools/lint/lib/node_modules/typescript/bin/tsc --noEmit --strict --allowJs --checkJs --target esnext --module esnext $(PAGE)/page/main.js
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
	@e2e/install lab tests
	TRACES=$(TRACES) target/release/decent-bench $(ONLY)

# The CRDs and the references.
crds: test-build
	UPDATE_CRDS=1 cargo test --workspace the_committed_
