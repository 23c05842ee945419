#!/bin/bash
# Installs the last commit outside the checkout, from its package and from git, and runs the README's commands with each.
set -euo pipefail

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git clone --quiet . "$work/clone"
cargo package --quiet --locked --no-verify --manifest-path "$work/clone/Cargo.toml" --package modelshard --target-dir "$work"
tar --extract --file "$work"/package/*.crate --directory "$work"
cargo install --quiet --locked --debug --root "$work/packaged" --path "$work"/modelshard-*/
cargo install --quiet --locked --debug --root "$work/cloned" --git "file://$work/clone" modelshard
rm -rf "$work/clone" "$work"/modelshard-*/
for root in packaged cloned; do
  MODELSHARD_PROGRAMS=$work/$root/bin cargo test --locked --test e2e readme
done
