#!/bin/bash
# Installs the commit $1 by the README's commands, and upgrades it to the working tree under requests.
set -euo pipefail

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git clone --quiet . "$work/clone"
git -C "$work/clone" checkout --quiet "${1:?name the commit of a release}"
cargo install --quiet --locked --debug --root "$work" --path "$work/clone"
MODELSHARD_PROGRAMS=$work/bin cargo test --locked --test e2e readme
