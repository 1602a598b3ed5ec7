#!/usr/bin/env bash
# Tests a wheel's torch.compile back end and `accelerate` with the oldest PyTorch that both support.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

python3 -m venv "$folder"
uv pip install --quiet --python "$folder/bin/python" 'torch==2.10.*' torchvision timm pytest "$1"
"$folder/bin/python" -m pytest --quiet python/tests/test_torch.py python/tests/test_torch_compile.py
