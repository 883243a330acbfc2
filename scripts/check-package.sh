#!/usr/bin/env bash
# check-package.sh PYTHON SOURCE: installs a wheel, a checkout or a git URL in a new environment outside the checkout, and
# runs the program and the README's Python example there.
set -euo pipefail
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$1" -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --disable-pip-version-check "$2"
cd "$scratch"
cp -r "$root/examples" .
awk '/^```python/ { inside = 1; next } /^```/ && inside { exit } inside' "$root/README.md" >example.py
[[ $(venv/bin/python example.py) == 7 ]]
venv/bin/ferrule run digits.engine --input examples/digits/seven.png >/dev/null
echo "The package works: $2"
