#!/usr/bin/env bash
# check.sh BUILD EXAMPLE COMPILER FLAGS
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install "$1" --prefix "$scratch/prefix" --component library
cmake -S "$2" -B "$scratch/build" -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix" \
  -DCMAKE_CXX_COMPILER="$3" -DCMAKE_CXX_FLAGS="$4"
cmake --build "$scratch/build"
"$scratch/build/example" "$scratch/example.engine" >"$scratch/printed"
diff - "$scratch/printed" <<'END'
y = 4.5 0
caught invalid_shape
END

symbols=$(nm --dynamic --defined-only "$scratch"/prefix/lib*/libferrule.so)
if grep -v 7ferrule <<<"$symbols"; then
  echo "The library exports the symbols above, which are not Ferrule's."
  exit 1
fi
