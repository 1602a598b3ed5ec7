#!/usr/bin/env bash
# Runs a command with a Rust toolchain that has a target: the usual one, to which rustup adds the target
# if it can, or else conda-forge's, which micromamba installs.
#
#   scripts/with_target.sh wasm32-unknown-unknown npm --prefix js run build
set -euo pipefail
target=$1
shift

if [[ ! -d $(rustc --print target-libdir --target "$target") ]] &&
    ! RUSTUP_MAX_RETRIES=0 rustup target add "$target" 2>/dev/null; then
    command -v micromamba >/dev/null || {
        echo "Rust lacks the target $target. Install it with rustup, or install micromamba." >&2
        exit 1
    }
    folder=$(cd "$(dirname "$0")/.." && pwd)/target/conda
    if [[ ! -d $folder/rust/lib/rustlib/$target ]]; then
        [[ -d $folder/rust ]] && verb=install || verb=create
        micromamba "$verb" -q -y -p "$folder/rust" -c conda-forge rust=1.96 "rust-std-$target"
    fi
    export PATH=$PATH:$folder/rust/bin RUSTC=$folder/rust/bin/rustc CARGO_TARGET_DIR=$folder
fi
exec "$@"
