#!/usr/bin/env bash
# build-wheel.sh PYTHON FOLDER: leaves the Python wheel in FOLDER. auditwheel tags it with the oldest Linux whose glibc
# and libstdc++ it runs on, so that pip refuses it on an older one. Build on the oldest system that is to be served.
set -euo pipefail
python=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$python" -m pip wheel --quiet --disable-pip-version-check --no-build-isolation --no-deps --wheel-dir "$scratch" .
PATH=$(dirname "$python"):$PATH "$python" -m auditwheel repair --plat auto --wheel-dir "$2" "$scratch"/ferrule-*.whl
