#!/usr/bin/env bash
# install-packages.sh build|test|aarch64|fuzz|lint...: installs the Debian or Ubuntu packages that these jobs need and lack.
# With --list first, it only prints their names.
set -euo pipefail

declare -A packages=(
  [build]="g++ cmake ninja-build ccache libfmt-dev libxxhash-dev libprotozero-dev libhwy-dev libflatbuffers-dev
           flatbuffers-compiler nlohmann-json3-dev libcli11-dev libjpeg-dev libpng-dev zlib1g-dev libstb-dev
           libyaml-dev libboost-dev libtiff-dev libwebp-dev libffmpeg-nvenc-dev"
  [test]="libgtest-dev libgmock-dev python3-venv python3-dev ffmpeg libpangocairo-1.0-0 fonts-dejavu-core"
  [python]="python3-dev"
  [aarch64]="qemu-user googletest"
  [fuzz]="clang-19 libclang-rt-19-dev llvm-19"
  [lint]="git clang-format-19 clang-tidy-19"
)

# Elsewhere, CMake names what is missing.
command -v apt-get >/dev/null || exit 0

only_lists=false
[[ $1 != --list ]] || { only_lists=true; shift; }
missing=()
for job in "$@"; do
  for package in ${packages[$job]}; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
done
((${#missing[@]} > 0)) || exit 0
! $only_lists || { echo "${missing[*]}"; exit 0; }

echo "Installing with apt-get: ${missing[*]}"
as_root=()
if ((EUID != 0)); then
  command -v sudo >/dev/null || { echo "That needs root, and sudo is missing. Install them as root." >&2; exit 1; }
  as_root=(sudo)
fi
"${as_root[@]}" apt-get update -q
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends "${missing[@]}"
