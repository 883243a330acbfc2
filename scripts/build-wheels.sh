#!/usr/bin/env bash
# build-wheels.sh PYTHON TOOLCHAIN FOLDER VERSION...: leaves a wheel for each version of Python in FOLDER, and tries it.
# From 3.12 on, one wheel serves all later versions. PYTHON has auditwheel, which refuses a wheel that needs a newer
# system than its tag says, and copies in the libraries that such a system may lack.
set -euo pipefail
python=$1
toolchain=$2
folder=$3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for version in "${@:4}"; do
  own=$toolchain/python$version/bin/python
  [[ -x $own ]] || micromamba create -qy -p "$toolchain/python$version" -c conda-forge "python=$version" pip
  "$own" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore 'scikit-build-core>=1.0' 'nanobind>=3.1,<4'
  "$own" -m pip wheel --disable-pip-version-check --no-build-isolation --no-deps --wheel-dir "$scratch/$version" \
    -Ccmake.define.CMAKE_TOOLCHAIN_FILE="$PWD/cmake/CondaForge.cmake" -Ccmake.define.FERRULE_TOOLCHAIN="$toolchain" .
  PATH=$(dirname "$python"):$PATH LD_LIBRARY_PATH=$toolchain/libraries/lib "$python" -m auditwheel repair \
    --plat "manylinux_2_28_$(uname -m)" --wheel-dir "$scratch/repaired$version" "$scratch/$version"/ferrule-*.whl
  scripts/check-package.sh "$own" "$scratch/repaired$version"/ferrule-*.whl
  mkdir -p "$folder"
  mv "$scratch/repaired$version"/ferrule-*.whl "$folder"
done
