#!/usr/bin/env bash
# install-toolchain.sh FOLDER x86_64|aarch64: fetches a compiler that targets glibc 2.17, and that processor's builds of
# the image codecs, from conda-forge. A distribution's own compiler targets that distribution's glibc, which is too new
# for a Jetson and for a wheel.
set -euo pipefail
folder=$1
platform=linux-${2/x86_64/64}

[[ ! -e $folder/installed || ! -e $folder/libraries/include/tiffio.h ]] || exit 0
command -v micromamba >/dev/null || {
  echo "This build fetches its compiler with micromamba, which is missing; see https://mamba.readthedocs.io" >&2
  exit 1
}
echo "Installing with micromamba, in $folder: GCC 14 for $2, libjpeg-turbo, libpng, libtiff, libwebp, libyaml and zlib"
rm -rf "$folder/tools" "$folder/libraries"
micromamba create -qy -p "$folder/tools" -c conda-forge "gxx_impl_$platform=14" "sysroot_$platform=2.17"
micromamba create -qy -p "$folder/libraries" -c conda-forge --platform "$platform" \
  libjpeg-turbo libpng libtiff libwebp-base zlib yaml
touch "$folder/installed"
