#!/usr/bin/env bash
# Packages the published crates, installs the command from those packages alone, outside the checkout,
# and trains with it.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

crates=(faltung faltung-{bindings,cli,conformance,core,cpu,gpu,graph,models,mpi})
cargo package --locked --allow-dirty --no-verify --target-dir "$folder" "${crates[@]/#/--package=}"
cd "$folder"
patches=()
for crate in "${crates[@]}"; do
    mkdir "$crate"
    tar --extract --file package/"$crate"-[0-9]*.crate --directory "$crate" --strip-components 1
    patches+=(--config "patch.crates-io.$crate.path='$folder/$crate'")
done
cargo install "${patches[@]}" --config profile.dev.package.faltung-cpu.opt-level=3 \
    --debug --all-features --path faltung-cli --root .
bin/faltung train --epochs 2 | tee log
grep -Eq '^test accuracy [89][0-9]\.' log
