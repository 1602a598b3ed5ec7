#!/usr/bin/env bash
# Tests the kernels on an emulated Arm processor, and checks the assembly of their inner loops.
# It needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
set -euo pipefail
cd "$(dirname "$0")/.."
target=aarch64-unknown-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc

tests=$(scripts/with_target.sh $target cargo test --locked -p faltung-cpu --lib --test kernels \
    --target $target --profile kernels --no-run --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
aarch64-linux-gnu-objdump --disassemble --demangle --no-show-raw-insn "$(grep /kernels- <<<"$tests")" |
    python3 scripts/inner_loops.py

# Emulation is slow. What is left out takes minutes, and has no code of its own for Arm.
export FALTUNG_ISA=neon PROPTEST_CASES=${PROPTEST_CASES:-12}
while read -r test; do
    qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu "$test" --skip large_layers "$@"
done <<<"$tests"
