#!/usr/bin/env bash
# Installs a wheel, or anything else that pip takes, into an empty environment outside the checkout,
# and trains the example there.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

if [[ -f $1 ]] && (($(wc -c <"$1") >= 10000000)); then
    echo "$1 has 10 MB or more" >&2
    exit 1
fi
"$(command -v python3 || command -v python)" -m venv "$folder/venv"
python=$folder/venv/bin/python
[[ -x $python ]] || python=$folder/venv/Scripts/python
"$python" -m pip install --quiet "$1"
cp -r "$checkout/python/examples/train.py" "$checkout/crates/faltung-cli/data" "$folder"
cd "$folder"
"$python" train.py data | tee log
grep -Eq '^epoch 3: [89][0-9]\.' log
