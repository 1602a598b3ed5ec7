#!/usr/bin/env bash
# Runs the kernels' tests with every buffer against a guard page, at its start and at its end, and
# then under valgrind, which hides AVX-512. PROPTEST_CASES and VALGRIND_CASES set the cases of each test.
#
#   scripts/test_memory.sh [WHAT CARGO IS TO BUILD]
set -euo pipefail
cd "$(dirname "$0")/.."

tests=$(cargo test --locked --test kernels --no-run --message-format json-render-diagnostics "${@:---package=faltung-cpu}" |
    sed -n 's|.*"executable":"\([^"]*/kernels-[^"]*\)".*|\1|p')
# These measure rounding on large inputs.
slow=(--skip large_layers --skip long_sums --skip conversions)

for guard in start end; do
    FALTUNG_GUARD=$guard "$tests" --quiet "${slow[@]}"
done
export FALTUNG_GUARD=heap FALTUNG_ISA=avx2 PROPTEST_CASES=${VALGRIND_CASES:-4}
# One more is left out, since it checks the signs of zeros, which differ under valgrind's emulation.
valgrind --quiet --error-exitcode=1 --fair-sched=yes --redzone-size=256 \
    --partial-loads-ok=no "$tests" --quiet "${slow[@]}" --skip agree_with_the_system_library
