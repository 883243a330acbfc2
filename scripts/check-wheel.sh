#!/usr/bin/env bash
# check-wheel.sh PYTHON: builds the wheel, installs it in a new environment outside the checkout, and runs the
# program and the README's Python example there. After `make`, ccache has most of what the wheel needs.
set -euo pipefail
python=$1
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

scripts/build-wheel.sh "$python" "$scratch"
"$python" -m venv "$scratch/venv"
cd "$scratch"
venv/bin/pip install --quiet --disable-pip-version-check ferrule-*.whl
cp -r "$root/examples" .
awk '/^```python/ { inside = 1; next } /^```/ && inside { exit } inside' "$root/README.md" >example.py
[[ $(venv/bin/python example.py) == 7 ]]
[[ $(echo ferrule-*.whl) == *-manylinux_* ]]
venv/bin/ferrule inspect digits.engine >/dev/null
echo "The wheel works: $(echo ferrule-*.whl)"
