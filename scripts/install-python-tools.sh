#!/usr/bin/env bash
# install-python-tools.sh VENV REQUIREMENTS: makes the virtual environment if need be, and installs the list in it.
set -euo pipefail
venv=$1
requirements=$2

mkdir -p "$(dirname "$venv")"
exec 9>"$venv.lock"
flock 9

# An upgrade of Python leaves an environment that no longer starts.
"$venv/bin/python" -c 'import pip' 2>/dev/null || python3 -m venv --clear "$venv"

installed="$venv/installed-${requirements//\//-}"
cmp -s "$requirements" "$installed" && exit 0
echo "Installing with pip, in $venv: $(grep -v '^#' "$requirements" | xargs)"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements"
cp "$requirements" "$installed"
