#!/usr/bin/env bash
# Fuzzes the targets that are named, or all, for so many seconds each.
# It needs `cargo install --locked cargo-fuzz`.
#
#   scripts/fuzz.sh SECONDS [TARGET..]
#
# `SHOW=1 TARGET=NAME cargo run -p faltung-fuzz FILE` repeats what it found.
set -euo pipefail
cd "$(dirname "$0")/../fuzz"
seconds=$1
shift
(($#)) || set -- idx weights checkpoint configuration onnx geometry operations

for target; do
    mkdir -p "corpus/$target"
    [[ ! -d seeds/$target ]] || cp "seeds/$target"/* "corpus/$target"
    TARGET=$target cargo fuzz run --sanitizer none --debug-assertions --codegen-units 16 fuzz "corpus/$target" -- \
        -max_total_time="$seconds" -timeout=20 -rss_limit_mb=1024
done
