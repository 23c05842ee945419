#!/bin/bash
# Fuzzes each named parser of tests/parsers for FUZZ_SECONDS, with 512 MiB and 2 s for any one input.
set -euo pipefail

# Cargo runs this script again around rustc, for our own crates only.
if [[ ${1:-} == *rustc ]]; then
  exec "$@" -Copt-level=1 -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares}
fi

RUSTC_WORKSPACE_WRAPPER=$(realpath "$0") cargo build --locked --features fuzz --example fuzz
target=${CARGO_TARGET_DIR:-target}
for parser; do
  corpus=$target/fuzz/$parser
  mkdir -p "$corpus"
  PARSER=$parser CORPUS=$corpus "$target/debug/examples/fuzz" "$corpus" -artifact_prefix="$corpus-" \
    -max_total_time="${FUZZ_SECONDS:-600}" -rss_limit_mb=512 -timeout=2 -use_value_profile=1 -print_final_stats=1
done
