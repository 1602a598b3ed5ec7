#!/usr/bin/env bash
# Builds a folder that tests and times faltung on a machine with a GPU, and with no network or Rust.
#
#   scripts/gpu_kit.sh FOLDER    here
#   FOLDER/run                   there
#
# That machine needs the same system as this one, a Vulkan driver, and Python with NumPy.
# PyTorch is the benchmark's peer if it is there.
set -euo pipefail
mkdir -p "$1/tests"
kit=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."

cargo test --release -p faltung-gpu --tests --no-run --message-format json |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | xargs -I{} cp {} "$kit/tests"
pip install --quiet --upgrade --no-deps --target "$kit/python" .
cp bench/layers.py bench/ratios.py bench/layers.csv "$kit"

cat >"$kit/run" <<'END'
#!/usr/bin/env bash
# Its arguments go to layers.py.
set -euo pipefail
cd "$(dirname "$0")"
for tests in tests/*; do "$tests"; done
libraries=faltung
if python3 -c 'import torch' 2>/dev/null; then libraries+=,torch; fi
PYTHONPATH=python python3 layers.py --device gpu --libraries "$libraries" "$@"
END
chmod +x "$kit/run"
