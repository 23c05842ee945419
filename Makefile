# docs/development.md explains each target.
.PHONY: lint test soak fuzz cgroup-v2 installed upgrade binaries demo bench

PROFILE = release
BINARIES = $(or $(CARGO_TARGET_DIR),target)/$(patsubst dev,debug,$(PROFILE))
LAB = cargo run --quiet --locked --bin lab --
SHELL_SCRIPTS = .ci/run $(shell find . -name target -prune -o -name '*.sh' -print)

lint:
	cargo fmt --all --check
	cargo clippy --locked --all-targets --all-features -- -D warnings
	cargo check --locked
	"$$($(LAB) conda cargo-deny cargo-deny)" --locked check licenses bans
	"$$($(LAB) conda shellcheck shellcheck)" $(SHELL_SCRIPTS)
	"$$($(LAB) venv ruff==0.17.8 ruff)" check --no-cache .
	"$$($(LAB) venv ruff==0.17.8 ruff)" format --no-cache --check --line-length 120 .

test:
	cargo test --locked --no-fail-fast

soak:
	FAULTS=60 MINUTES=30 cargo test --locked --test faults -- --nocapture

fuzz:
	lab/scripts/fuzz.sh gguf quantity uri request list

cgroup-v2:
	cargo test --locked --release --test e2e --config 'target."cfg(unix)".runner = "lab/scripts/cgroup-v2.sh"' -- \
		--test-threads=1 memory:: serving::a_request

installed:
	lab/scripts/installed.sh

upgrade:
	lab/scripts/upgrade.sh $(FROM)

binaries:
	cargo build --locked --bins --profile $(PROFILE)

demo: binaries
	exec $(BINARIES)/lab demo $(BINARIES)/modelshard $(if $(filter-out 0,$(ONCE)),--once)

bench:
	cargo bench --locked --bench '*'
